/* Demand: the feeds that one waiting receive is using, and how many messages it asks of each. It
 * gives them all back at the end of its `with` block, or when it is freed. */
#include "glue.h"

typedef struct {
    PyObject_HEAD
    Connection *connection;
    PyObject *feeds; /* a list */
    long wanted;
} Demand;

static PyObject *demand_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Connection *connection;
    PyObject *feeds =
        PyArg_ParseTuple(args, "O!", glue.Connection, &connection) ? PyList_New(0) : NULL;
    Demand *self = feeds ? (Demand *)type->tp_alloc(type, 0) : NULL;
    if (self) {
        self->connection = (Connection *)Py_NewRef(connection);
        self->feeds = Py_NewRef(feeds);
    }
    Py_XDECREF(feeds);
    return OBJECT(self);
}

static void demand_change(Demand *self, long wanted, int users) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->feeds); i++) {
        Feed *feed = (Feed *)PyList_GET_ITEM(self->feeds, i);
        feed->users += (unsigned)users;
        feed_add_demand(self->connection, feed, wanted - self->wanted);
    }
    self->wanted = wanted;
}

/* Uses the connection's feed with that key, and returns it; or returns None. */
static PyObject *demand_use(Demand *self, PyObject *key) {
    PyObject *feed = PyDict_GetItemWithError(self->connection->feeds, key);
    if (!feed || !PyObject_TypeCheck(feed, glue.Feed))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    if (PyList_Append(self->feeds, feed) < 0)
        return NULL;
    ((Feed *)feed)->users++;
    feed_add_demand(self->connection, (Feed *)feed, self->wanted);
    return Py_NewRef(feed);
}

static PyObject *demand_want(Demand *self, PyObject *count) {
    long wanted = PyLong_AsLong(count);
    if (PyErr_Occurred())
        return NULL;
    demand_change(self, wanted, 0);
    Py_RETURN_NONE;
}

static PyObject *demand_exit(Demand *self, PyObject *Py_UNUSED(exception)) {
    demand_change(self, 0, -1);
    return PyList_SetSlice(self->feeds, 0, PY_SSIZE_T_MAX, NULL) ? NULL : Py_NewRef(Py_None);
}

static void demand_dealloc(Demand *self) {
    demand_change(self, 0, -1);
    Py_DECREF(self->feeds);
    Py_DECREF(self->connection);
    object_free(self);
}

static PyMethodDef demand_methods[] = {{"use", METHOD(demand_use), METH_O, NULL},
                                       {"want", METHOD(demand_want), METH_O, NULL},
                                       {"__enter__", METHOD(return_self), METH_NOARGS, NULL},
                                       {"__exit__", METHOD(demand_exit), METH_VARARGS, NULL},
                                       {0}};

static PyType_Spec demand_spec = {"ipcrt._glue.Demand", sizeof(Demand), 0, Py_TPFLAGS_DEFAULT,
                                  (PyType_Slot[]){{Py_tp_new, demand_new},
                                                  {Py_tp_dealloc, demand_dealloc},
                                                  {Py_tp_methods, demand_methods},
                                                  {0}}};
