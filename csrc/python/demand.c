/* The steps of a wait for a message, which every reader takes through a `struct demand`:
 *
 *   1. Use each feed, so that it is not given another selector meanwhile.
 *   2. Look: note a feed's mark, and then see whether it has an offer.
 *   3. Declare how many messages are wanted, and ask for them with IPCRT_WANT.
 *   4. Pause until it is answered, which is when a feed has left its mark. Then look again.
 *   5. Withdraw.
 *
 * Only the pause is the reader's own. recv.c keeps its demand on the stack. Python's is a Demand,
 * which withdraws at the end of its `with` block, or when it is freed. */
#include "glue.h"

/* `self->uses` must have room for one more. */
void demand_use(struct demand *self, Feed *feed, uint64_t mark) {
    self->uses[self->count++] = (struct feed_use){.feed = (Feed *)Py_NewRef(feed), .mark = mark};
    feed->users++;
}

/* A retired feed's slot may be another's by now, and an inherited one is the parent's. */
static void demand_declare(struct demand *self, unsigned wanted) {
    for (struct feed_use *use = self->uses; use < self->uses + self->count; use++) {
        if (use->declared == wanted)
            continue;
        Feed *feed = use->feed;
        feed->demand += wanted - use->declared;
        use->declared = wanted;
        if (!feed->retired && !ipcrt_connection_inherited(&self->connection->core))
            STORE(feed->reader.state->demand, feed->demand);
    }
}

/* False if the connection is not usable, or FIFOOut is full. The next call goes on from there. */
bool demand_ask(struct demand *self) {
    struct ipcrt_connection *core = &self->connection->core;
    demand_declare(self, self->wanted);
    for (; self->asked < self->count; self->asked++) {
        unsigned slot = self->uses[self->asked].feed->slot;
        if (!ipcrt_connection_usable(core) ||
            ipcrt_connection_note(core, IPCRT_WANT, 0, slot, NULL, 0) == NEVER)
            return false;
        ipcrt_connection_publish(core);
    }
    self->asked = 0;
    return true;
}

bool demand_answered(const struct demand *self) {
    for (size_t i = 0; i < self->count; i++) {
        if (feed_has_moved(self->uses[i].feed, self->uses[i].mark))
            return true;
    }
    return false;
}

void demand_withdraw(struct demand *self) {
    demand_declare(self, 0);
    while (self->count) {
        Feed *feed = self->uses[--self->count].feed;
        feed->users--;
        Py_DECREF(feed);
    }
}

typedef struct {
    PyObject_HEAD
    struct demand demand;
} Demand;

static PyObject *demand_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Connection *connection;
    unsigned wanted = 0;
    if (!PyArg_ParseTuple(args, "O!|I", glue.Connection, &connection, &wanted))
        return NULL;
    Demand *self = (Demand *)type->tp_alloc(type, 0);
    if (self) {
        self->demand.connection = (Connection *)Py_NewRef(connection);
        self->demand.wanted = MAX(wanted, 1u);
    }
    return OBJECT(self);
}

static void demand_dealloc(Demand *self) {
    demand_withdraw(&self->demand);
    PyMem_Free(self->demand.uses);
    Py_DECREF(self->demand.connection);
    object_free(self);
}

/* Uses the connection's feed with that key, and returns it; or returns None. */
static PyObject *demand_use_method(Demand *self, PyObject *key) {
    struct demand *demand = &self->demand;
    PyObject *feed = PyDict_GetItemWithError(demand->connection->feeds, key);
    if (!feed || !PyObject_TypeCheck(feed, glue.Feed))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    struct feed_use *grown = PyMem_Realloc(demand->uses, (demand->count + 1) * sizeof *grown);
    if (!grown)
        return PyErr_NoMemory();
    demand->uses = grown;
    demand_use(demand, (Feed *)feed, NEVER);
    return Py_NewRef(feed);
}

/* Whether the feed at that index, in the order of use, has an offer. */
static PyObject *demand_look(Demand *self, PyObject *number) {
    struct demand *demand = &self->demand;
    size_t index = PyLong_AsSize_t(number);
    if (index >= demand->count)
        return PyErr_Format(PyExc_IndexError, "no such feed is in use");
    Feed *feed = demand->uses[index].feed;
    demand->uses[index].mark = ipcrt_reader_mark(&feed->reader);
    return feed_has_offer(demand->connection, feed);
}

static PyObject *demand_declare_method(Demand *self, PyObject *Py_UNUSED(unused)) {
    demand_declare(&self->demand, self->demand.wanted);
    Py_RETURN_NONE;
}

static PyObject *demand_ask_method(Demand *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(demand_ask(&self->demand));
}

static PyObject *demand_answered_method(Demand *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(demand_answered(&self->demand));
}

static PyObject *demand_marks(Demand *self, PyObject *Py_UNUSED(unused)) {
    PyObject *marks = PyList_New(0);
    for (size_t i = 0; marks && i < self->demand.count; i++) {
        PyObject *mark = PyLong_FromUnsignedLongLong(self->demand.uses[i].mark);
        if (!mark || PyList_Append(marks, mark))
            Py_CLEAR(marks);
        Py_XDECREF(mark);
    }
    return marks;
}

static PyObject *demand_exit(Demand *self, PyObject *Py_UNUSED(exception)) {
    demand_withdraw(&self->demand);
    Py_RETURN_NONE;
}

static PyMethodDef demand_methods[] = {
    {"use", METHOD(demand_use_method), METH_O, NULL},
    {"look", METHOD(demand_look), METH_O, NULL},
    {"declare", METHOD(demand_declare_method), METH_NOARGS, NULL},
    {"ask", METHOD(demand_ask_method), METH_NOARGS, NULL},
    {"answered", METHOD(demand_answered_method), METH_NOARGS, NULL},
    {"marks", METHOD(demand_marks), METH_NOARGS, NULL},
    {"__enter__", METHOD(return_self), METH_NOARGS, NULL},
    {"__exit__", METHOD(demand_exit), METH_VARARGS, NULL},
    {0}};

static PyType_Spec demand_spec = {"ipcrt._glue.Demand", sizeof(Demand), 0, Py_TPFLAGS_DEFAULT,
                                  (PyType_Slot[]){{Py_tp_new, demand_new},
                                                  {Py_tp_dealloc, demand_dealloc},
                                                  {Py_tp_methods, demand_methods},
                                                  {0}}};
