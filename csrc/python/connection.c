/* Connection as Python sees it: the base of the class in ipcrt/_client/connection/connection.py. It
 * owns the lanes and the bell, and the tables in which the per-message calls look things up. */
#include <unistd.h>

#include "glue.h"

static PyObject *connection_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Mapping *lanes, *alive;
    int bell;
    long long clock_offset_ns;
    if (!PyArg_ParseTuple(args, "O!O!iL", glue.Mapping, &lanes, glue.Mapping, &alive, &bell,
                          &clock_offset_ns))
        return NULL;
    if (lanes->size != sizeof(struct ipcrt_lanes))
        return PyErr_Format(PyExc_ValueError, "the lanes have the wrong size");
    Connection *self = (Connection *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    ipcrt_connection_init(&self->core, (void *)lanes->bytes, (void *)alive->bytes, bell);
    self->lanes = (Mapping *)Py_NewRef(lanes);
    self->alive = (Mapping *)Py_NewRef(alive);
    self->core.clock_offset_ns = clock_offset_ns;
    if (!(self->routes = PyDict_New()) || !(self->feeds = PyDict_New()) ||
        !(self->mappings = PyDict_New()) || !(self->completions = PyDict_New()) ||
        !(self->to_wake = PyList_New(0)))
        Py_CLEAR(self);
    return OBJECT(self);
}

static void connection_dealloc(Connection *self) {
    if (self->core.bell >= 0)
        close(self->core.bell);
    PyObject *owned[] = {OBJECT(self->lanes), OBJECT(self->alive), self->routes,
                         self->feeds,         self->mappings,      self->completions,
                         self->to_wake,       self->last_route,    self->last_feed,
                         self->replies,       self->app,           self->reply_later};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        Py_XDECREF(owned[i]);
    free(self->core.releases);
    object_free(self);
}

static PyObject *connection_end(Connection *self, PyObject *Py_UNUSED(unused)) {
    STORE(self->core.ended, 1);
    if (ipcrt_connection_inherited(&self->core))
        self->sleepers = 0; /* they are the parent's threads */
    else
        shutdown(self->core.bell, SHUT_RDWR);
    connection_close_bell(self);
    Py_RETURN_NONE;
}

/* Publishes a record other than a send. False if there is no room. */
static PyObject *connection_post(Connection *self, PyObject *args) {
    unsigned char kind, flags;
    unsigned argument;
    const char *payload = NULL;
    Py_ssize_t size = 0;
    int with_completion = 0;
    if (!PyArg_ParseTuple(args, "bbI|y#p", &kind, &flags, &argument, &payload, &size,
                          &with_completion))
        return NULL;
    if (size > IPCRT_MAX_SELECTOR)
        return PyErr_Format(PyExc_ValueError, "the record is too long");
    uint64_t head = self->core.out.head;
    uint64_t serial =
        ipcrt_connection_usable(&self->core)
            ? ipcrt_connection_note(&self->core, kind, flags, argument, payload, (size_t)size)
            : NEVER;
    if (serial == NEVER)
        Py_RETURN_FALSE;
    PyObject *result = with_completion ? OBJECT(completion_new(self, serial)) : Py_NewRef(Py_True);
    if (with_completion)
        self->core.urgent_until = self->core.out.head;
    self->stagings += kind == IPCRT_UNSTAGE;
    if (result)
        ipcrt_connection_publish(&self->core);
    else
        self->core.out.head = head;
    return result;
}

/* Returns the serial of the commit, or NEVER. */
static uint64_t commit_append(Connection *connection, PyObject *acks) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(acks); i++) {
        Message *message = (Message *)PyTuple_GET_ITEM(acks, i);
        if (!PyObject_TypeCheck(message, glue.Message) || message->connection != connection ||
            message->ack_state != UNACKED ||
            ipcrt_connection_note(&connection->core, IPCRT_ACK, IPCRT_STAGED, message->handle, NULL,
                                  0) == NEVER)
            return NEVER;
    }
    return ipcrt_connection_note(&connection->core, IPCRT_COMMIT, 0, 0, NULL, 0);
}

/* Publishes the acks and the commit of the staging with that number, and adds the completion to a
 * list. It does nothing if there is no room, a message is not UNACKED, or another staging has
 * begun. */
static PyObject *connection_commit(Connection *connection, PyObject *args) {
    unsigned long staging;
    PyObject *acks, *completions;
    if (!PyArg_ParseTuple(args, "kO!O!", &staging, &PyTuple_Type, &acks, &PyList_Type,
                          &completions))
        return NULL;
    struct ipcrt_connection *core = &connection->core;
    uint64_t head = core->out.head;
    bool may_go = staging == connection->stagings && ipcrt_connection_usable(core);
    uint64_t serial = may_go ? commit_append(connection, acks) : NEVER;
    Completion *completion = serial == NEVER ? NULL : completion_new(connection, serial);
    if (completion && PyList_Append(completions, OBJECT(completion)) == 0) {
        completion->acks = Py_NewRef(acks);
        acks_set_ack_state(acks, ACKED);
        core->urgent_until = core->out.head;
        ipcrt_connection_publish(core);
    } else {
        core->out.head = head;
    }
    Py_XDECREF(completion);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *connection_put_method(Connection *self, PyObject *args) {
    Route *route;
    Draft *draft;
    int staged = 0;
    if (!PyArg_ParseTuple(args, "O!O!|p", glue.Route, &route, glue.Draft, &draft, &staged))
        return NULL;
    int obstacle = connection_put(self, route, &draft->draft, staged);
    return obstacle < 0 ? NULL : PyLong_FromLong(obstacle);
}

static PyObject *connection_take_method(Connection *self, PyObject *args) {
    Feed *feed;
    Py_ssize_t max;
    return PyArg_ParseTuple(args, "O!n", glue.Feed, &feed, &max) ? feed_take(self, feed, max, NULL)
                                                                 : NULL;
}

static PyObject *connection_wait_method(Connection *self, PyObject *args) {
    unsigned seen;
    double deadline;
    if (!PyArg_ParseTuple(args, "Id", &seen, &deadline) || !connection_wait(self, seen, deadline))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *connection_drain_method(Connection *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(connection_drain(self));
}

static PyObject *connection_arm(Connection *self, PyObject *seen) {
    return PyBool_FromLong(
        ipcrt_connection_arm(&self->core, (uint32_t)PyLong_AsUnsignedLongMask(seen)));
}

static PyObject *connection_woken(Connection *self, PyObject *Py_UNUSED(unused)) {
    ipcrt_connection_woken(&self->core);
    Py_RETURN_NONE;
}

/* An event loop that watches the bell counts as a sleeper, for as long as it does. */
static PyObject *connection_hold_bell(Connection *self, PyObject *hold) {
    if (!ipcrt_connection_inherited(&self->core))
        self->sleepers += hold == Py_True ? 1u : -1u;
    connection_close_bell(self);
    Py_RETURN_NONE;
}

static PyObject *connection_urge(Connection *self, PyObject *Py_UNUSED(unused)) {
    ipcrt_connection_urge(&self->core);
    Py_RETURN_NONE;
}

/* Lets the dispatcher or a peer have the core. False while that loses it for whole time slices. */
static PyObject *connection_yield_cpu_method(Connection *self, PyObject *Py_UNUSED(unused)) {
    uint64_t now_ns = monotonic_ns();
    if (now_ns < self->core.spin.crowded_until_ns)
        Py_RETURN_FALSE;
    ipcrt_connection_urge(&self->core);
    ipcrt_spin_wait_yield(&self->core.spin, now_ns);
    Py_RETURN_TRUE;
}

static PyObject *connection_should_pause(Connection *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(ipcrt_connection_pause_ns(&self->core) != 0);
}

#define CORE_GETTER(name, convert)                                                                 \
    static PyObject *connection_##name(Connection *self, void *Py_UNUSED(unused)) {                \
        return convert(ipcrt_connection_##name(&self->core));                                      \
    }
CORE_GETTER(signal, PyLong_FromUnsignedLong)
CORE_GETTER(inherited, PyBool_FromLong)
CORE_GETTER(usable, PyBool_FromLong)
CORE_GETTER(at_risk, PyBool_FromLong)

static PyObject *connection_control_count(Connection *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(ACQUIRE(self->core.lanes->control_count));
}

static PyMethodDef connection_methods[] = {
    {"end", METHOD(connection_end), METH_NOARGS, NULL},
    {"commit", METHOD(connection_commit), METH_VARARGS, NULL},
    {"should_pause", METHOD(connection_should_pause), METH_NOARGS, NULL},
    {"post", METHOD(connection_post), METH_VARARGS, NULL},
    {"put", METHOD(connection_put_method), METH_VARARGS, NULL},
    {"put_run", METHOD(connection_put_run), METH_VARARGS, NULL},
    {"take", METHOD(connection_take_method), METH_VARARGS, NULL},
    {"wait", METHOD(connection_wait_method), METH_VARARGS, NULL},
    {"drain", METHOD(connection_drain_method), METH_NOARGS, NULL},
    {"yield_cpu", METHOD(connection_yield_cpu_method), METH_NOARGS, NULL},
    {"urge", METHOD(connection_urge), METH_NOARGS, NULL},
    {"hold_bell", METHOD(connection_hold_bell), METH_O, NULL},
    {"arm", METHOD(connection_arm), METH_O, NULL},
    {"woken", METHOD(connection_woken), METH_NOARGS, NULL},
    {0}};

static PyMemberDef connection_members[] = {
    MEMBER(Connection, routes, T_OBJECT, READONLY),
    MEMBER(Connection, feeds, T_OBJECT, READONLY),
    MEMBER(Connection, mappings, T_OBJECT, READONLY),
    MEMBER(Connection, completions, T_OBJECT, READONLY),
    MEMBER(Connection, to_wake, T_OBJECT, READONLY),
    MEMBER(Connection, replies, T_OBJECT, 0),
    MEMBER(Connection, app, T_OBJECT, 0),
    MEMBER(Connection, reply_later, T_OBJECT, 0),
    MEMBER(Connection, late_replies, T_LONG, 0),
    MEMBER(Connection, unacked, T_LONG, READONLY),
    MEMBER(Connection, acks, T_LONG, READONLY),
    MEMBER(Connection, unacked_threshold, T_LONG, 0),
    MEMBER(Connection, pending_sends, T_UINT, READONLY),
    MEMBER_AT(Connection, "control_seen", core.control_seen, T_UINT, 0),
    MEMBER(Connection, closing, T_BOOL, 0),
    MEMBER(Connection, stagings, T_ULONG, READONLY),
    MEMBER_AT(Connection, "bell", core.bell, T_INT, READONLY),
    {0}};

static PyGetSetDef connection_getters[] = {
    {"signal", (getter)connection_signal, NULL, NULL, NULL},
    {"control_count", (getter)connection_control_count, NULL, NULL, NULL},
    {"inherited", (getter)connection_inherited, NULL, NULL, NULL},
    {"usable", (getter)connection_usable, NULL, NULL, NULL},
    {"at_risk", (getter)connection_at_risk, NULL, NULL, NULL},
    {0}};

static PyType_Spec connection_spec = {"ipcrt._glue.Connection", sizeof(Connection), 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                      (PyType_Slot[]){{Py_tp_new, connection_new},
                                                      {Py_tp_dealloc, connection_dealloc},
                                                      {Py_tp_methods, connection_methods},
                                                      {Py_tp_members, connection_members},
                                                      {Py_tp_getset, connection_getters},
                                                      {0}}};
