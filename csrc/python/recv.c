/* `recv` and `recv_many`. Python may wait for an offer, but only C takes it, as its last step: an
 * exception in Python code that held the message would lose it.
 *
 * A Receiver is such a call, not yet made, for Python methods that wrap it. They end in
 * `return receiver.result`, since Python runs signal handlers after a call, but not after it has
 * read an attribute. */
#include <math.h>

#include "glue.h"

enum { QUEUE, SENDER, OF_TYPE, ID, OF_CORRELATION, ANY_OF, RECV_TIMEOUT, RECV_MAX, RECV_ARGUMENTS };

#define RECV_NAMES "queue", "sender", "type", "id", "correlation_id", "any_of", "timeout"
static struct signature recv_signature = {"recv", 0, 1, {RECV_NAMES}, {0}};
static struct signature recv_many_signature = {"recv_many", 0, 1, {RECV_NAMES, "max"}, {0}};

typedef struct {
    PyObject_HEAD
    App *app;
    PyObject *values[RECV_TIMEOUT];
    Py_ssize_t max;
    double deadline; /* relative until it has to wait */
    bool waited;
    Connection *connection;
    Feed *feed; /* where Python found an offer, or where the first try found none */
    unsigned short generation;
} Receiver;

static inline Feed *feed_for(Connection *connection, PyObject **values) {
    if (is_given(values[ID]) || is_given(values[OF_CORRELATION]) || is_given(values[ANY_OF]) ||
        (values[QUEUE] && !PyUnicode_Check(values[QUEUE]) && values[QUEUE] != Py_None))
        return NULL;
    Feed *last = (Feed *)connection->last_feed;
    if (LIKELY(last && !last->retired &&
               key_is(last->key, values[QUEUE], values[SENDER], values[OF_TYPE])))
        return (Feed *)Py_NewRef(last);
    PyObject *key = is_given(values[SENDER]) || is_given(values[OF_TYPE])
                        ? PyTuple_Pack(3, or_none(values[QUEUE]), or_none(values[SENDER]),
                                       or_none(values[OF_TYPE]))
                        : Py_NewRef(or_none(values[QUEUE]));
    return look_up(connection->feeds, key, &connection->last_feed);
}

/* Asks, and pauses this thread. 1: it was answered. 0: Python must go on. -1: an exception. */
static int feed_await(Connection *connection, Feed *feed, uint64_t mark, unsigned wanted,
                      double deadline) {
    if (feed->retired || is_given(feed->missing) || is_past(deadline))
        return 0;
    struct feed_use use;
    struct demand demand = {.connection = connection, .uses = &use, .wanted = wanted};
    demand_use(&demand, feed, mark);
    int answered = 0;
    for (bool asked = demand_ask(&demand); asked && !answered;) {
        uint32_t seen = ipcrt_connection_signal(&connection->core);
        if (connection_drain(connection))
            break;
        if ((answered = demand_answered(&demand)) || is_past(deadline))
            break;
        answered = connection_wait(connection, seen, deadline) ? 0 : -1;
    }
    demand_withdraw(&demand);
    return answered;
}

/* None leaves the rest to Python. */
COLD static PyObject *feed_receive(App *app, Connection *connection, Feed *feed, Py_ssize_t max,
                                   double deadline) {
    for (;;) {
        uint64_t mark = ipcrt_reader_mark(&feed->reader);
        PyObject *taken = feed_take(connection, feed, max, app);
        unsigned wanted = (unsigned)MAX(max, 1);
        int answered = taken == Py_None ? feed_await(connection, feed, mark, wanted, deadline) : 0;
        if (!answered)
            return taken;
        Py_DECREF(taken);
        if (answered < 0)
            return NULL;
    }
}

static bool max_parse(PyObject *value, Py_ssize_t *max) {
    *max = value ? PyNumber_AsSsize_t(value, NULL) : 256;
    if (*max < 1 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "max must be 1 or more, not %R", value);
    *max = MIN(*max, IPCRT_MAX_BATCH);
    return *max >= 1;
}

static inline bool recv_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                              bool many, PyObject **values, Py_ssize_t *max, double *timeout) {
    *max = 0;
    *timeout = INFINITY;
    return !(count || keywords || many) ||
           (arguments_parse(many ? &recv_many_signature : &recv_signature, args, count, keywords,
                            values) &&
            seconds_parse(values[RECV_TIMEOUT], "timeout", timeout) &&
            (!many || max_parse(values[RECV_MAX], max)));
}

/* The usual course. With None, `*deadline` has become absolute, and `*empty` may be a feed. */
static inline PyObject *recv_try(App *self, PyObject **values, Py_ssize_t max, double *deadline,
                                 Feed **empty) {
    Connection *connection = (Connection *)Py_XNewRef(self->connection);
    Feed *feed = connection && connection->unacked < connection->unacked_threshold
                     ? feed_for(connection, values)
                     : NULL;
    PyObject *result = feed ? feed_take(connection, feed, max, self) : Py_NewRef(Py_None);
    if (UNLIKELY(result == Py_None)) {
        *deadline = deadline_after(*deadline);
        if (feed && self->may_wait)
            Py_SETREF(result, feed_receive(self, connection, feed, max, *deadline));
        else if (feed && empty)
            Py_XSETREF(*empty, (Feed *)Py_NewRef(feed));
    }
    Py_XDECREF(feed);
    Py_XDECREF(connection);
    return result;
}

static Receiver *receiver_new(App *app, PyObject **values, Py_ssize_t max, double deadline) {
    Receiver *self = PyObject_New(Receiver, glue.Receiver);
    if (!self)
        return NULL;
    self->app = (App *)Py_NewRef(app);
    for (size_t i = 0; i < COUNT_OF(self->values); i++)
        self->values[i] = Py_XNewRef(values[i]);
    self->max = max;
    self->deadline = deadline;
    self->waited = false;
    self->connection = NULL;
    self->feed = NULL;
    return self;
}

static void receiver_dealloc(Receiver *self) {
    for (size_t i = 0; i < COUNT_OF(self->values); i++)
        Py_XDECREF(self->values[i]);
    Py_XDECREF(self->feed);
    Py_XDECREF(self->connection);
    Py_DECREF(self->app);
    object_free(self);
}

/* None if the offer that Python found has gone, or its feed has been given another selector. */
static PyObject *receiver_take_found(Receiver *self) {
    Connection *connection = self->connection;
    Feed *feed = self->feed;
    self->connection = NULL;
    self->feed = NULL;
    PyObject *result = connection && feed->reader.generation == self->generation
                           ? feed_take(connection, feed, self->max, self->app)
                           : Py_NewRef(Py_None);
    Py_XDECREF(feed);
    Py_XDECREF(connection);
    return result;
}

/* None only if the app may not wait. */
static inline PyObject *receiver_take(Receiver *self) {
    PyObject *result =
        self->waited ? receiver_take_found(self)
                     : recv_try(self->app, self->values, self->max, &self->deadline, &self->feed);
    self->waited = true;
    while (UNLIKELY(result == Py_None) && self->app->may_wait) {
        Py_SETREF(result, PyObject_CallMethod(OBJECT(self->app), "_await_offer", "O", self));
        if (result)
            Py_SETREF(result, receiver_take_found(self));
    }
    return result;
}

static PyObject *receiver_result(Receiver *self, void *Py_UNUSED(unused)) {
    return receiver_take(self);
}

/* For a loop, in which a test of the result would put a statement between it and `return`. */
static PyObject *receiver_result_or_raise(Receiver *self, void *Py_UNUSED(unused)) {
    PyObject *result = receiver_take(self);
    if (result == Py_None) {
        PyErr_SetNone(PyExc_StopIteration);
        Py_CLEAR(result);
    }
    return result;
}

static PyObject *receiver_unpickled(Receiver *self, void *Py_UNUSED(unused)) {
    static PyObject *loads;
    if (UNLIKELY(!loads)) {
        PyObject *module = PyImport_ImportModule("pickle");
        loads = module ? PyObject_GetAttrString(module, "loads") : NULL;
        Py_XDECREF(module);
    }
    PyObject *result = loads ? receiver_take(self) : NULL;
    if (result && PyObject_TypeCheck(result, glue.Message))
        Py_SETREF(result, PyObject_CallOneArg(loads, ((Message *)result)->body));
    return result;
}

static PyObject *receiver_selectors(Receiver *self, void *Py_UNUSED(unused)) {
    PyObject **values = self->values;
    return PyTuple_Pack(5, or_none(values[SENDER]), or_none(values[OF_TYPE]), or_none(values[ID]),
                        or_none(values[OF_CORRELATION]), or_none(values[ANY_OF]));
}

static PyObject *receiver_found(Receiver *self, PyObject *args) {
    Connection *connection;
    Feed *feed;
    if (!PyArg_ParseTuple(args, "O!O!", glue.Connection, &connection, glue.Feed, &feed))
        return NULL;
    self->generation = feed->reader.generation;
    Py_XSETREF(self->feed, (Feed *)Py_NewRef(feed));
    Py_XSETREF(self->connection, (Connection *)Py_NewRef(connection));
    Py_RETURN_NONE;
}

static PyGetSetDef receiver_getters[] = {
    {"result", (getter)receiver_result, NULL, NULL, NULL},
    {"result_or_raise", (getter)receiver_result_or_raise, NULL, NULL, NULL},
    {"unpickled", (getter)receiver_unpickled, NULL, NULL, NULL},
    {"selectors", (getter)receiver_selectors, NULL, NULL, NULL},
    {0}};

static PyMemberDef receiver_members[] = {
    MEMBER_AT(Receiver, "queue", values[QUEUE], T_OBJECT, READONLY),
    MEMBER(Receiver, max, T_PYSSIZET, READONLY),
    MEMBER(Receiver, deadline, T_DOUBLE, READONLY),
    MEMBER(Receiver, feed, T_OBJECT, READONLY),
    {0}};

static PyType_Spec receiver_spec = {
    "ipcrt._glue.Receiver", sizeof(Receiver), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, receiver_dealloc},
                    {Py_tp_getset, receiver_getters},
                    {Py_tp_members, receiver_members},
                    {Py_tp_methods,
                     (PyMethodDef[]){{"found", METHOD(receiver_found), METH_VARARGS, NULL}, {0}}},
                    {0}}};

static inline PyObject *app_prepare(App *self, PyObject *const *args, Py_ssize_t count,
                                    PyObject *keywords, bool many) {
    PyObject *values[RECV_ARGUMENTS] = {0};
    Py_ssize_t max;
    double timeout;
    return recv_parse(args, count, keywords, many, values, &max, &timeout)
               ? OBJECT(receiver_new(self, values, max, timeout))
               : NULL;
}

PyObject *app_receiver(App *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return app_prepare(self, args, count, keywords, false);
}

PyObject *app_batch_receiver(App *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    return app_prepare(self, args, count, keywords, true);
}

COLD static PyObject *recv_in_python(App *self, PyObject **values, Py_ssize_t max,
                                     double deadline) {
    Receiver *receiver = receiver_new(self, values, max, deadline);
    if (!receiver)
        return NULL;
    receiver->waited = true;
    PyObject *result = receiver_take(receiver);
    Py_DECREF(receiver);
    return result;
}

static inline PyObject *app_receive(App *self, PyObject *const *args, Py_ssize_t count,
                                    PyObject *keywords, bool many) {
    PyObject *values[RECV_ARGUMENTS] = {0};
    Py_ssize_t max;
    double deadline;
    if (!recv_parse(args, count, keywords, many, values, &max, &deadline))
        return NULL;
    PyObject *result = recv_try(self, values, max, &deadline, NULL);
    if (UNLIKELY(result == Py_None))
        Py_SETREF(result, recv_in_python(self, values, max, deadline));
    return result;
}

HOT PyObject *app_recv(App *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return app_receive(self, args, count, keywords, false);
}

HOT PyObject *app_recv_many(App *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
    return app_receive(self, args, count, keywords, true);
}
