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
    Endpoint *endpoint;
    PyObject *values[RECV_TIMEOUT];
    Py_ssize_t most;
    double deadline; /* relative until it has to wait */
    bool waited;
    Session *session;
    Feed *feed; /* where Python found an offer, or where the first try found none */
    unsigned short generation;
} Receiver;

static inline Feed *feed_for(Session *session, PyObject **values) {
    if (is_given(values[ID]) || is_given(values[OF_CORRELATION]) || is_given(values[ANY_OF]) ||
        (values[QUEUE] && !PyUnicode_Check(values[QUEUE]) && values[QUEUE] != Py_None))
        return NULL;
    Feed *last = (Feed *)session->last_feed;
    if (LIKELY(last && !last->retired &&
               key_is(last->key, values[QUEUE], values[SENDER], values[OF_TYPE])))
        return (Feed *)Py_NewRef(last);
    PyObject *key = is_given(values[SENDER]) || is_given(values[OF_TYPE])
                        ? PyTuple_Pack(3, or_none(values[QUEUE]), or_none(values[SENDER]),
                                       or_none(values[OF_TYPE]))
                        : Py_NewRef(or_none(values[QUEUE]));
    return look_up(session->feeds, key, &session->last_feed);
}

/* Asks, and waits for the feed to change. 1: it has. 0: Python must go on. -1: an exception. */
static int feed_await(Session *session, Feed *feed, uint64_t mark, long demand, double deadline) {
    if (!ipcrt_session_usable(&session->core) || feed->retired || is_given(feed->missing) ||
        is_past(deadline) ||
        ipcrt_session_note(&session->core, IPCRT_WANT, 0, feed->slot, NULL, 0) == NEVER)
        return 0;
    feed_add_demand(session, feed, demand);
    feed->users++;
    ipcrt_session_publish(&session->core);
    int changed;
    for (;;) {
        uint32_t seen = ipcrt_session_signal(&session->core);
        bool attention = session_pump(session) || feed->retired;
        changed = !attention && ipcrt_inlet_mark(&feed->inlet) != mark;
        if (changed || attention || is_past(deadline) ||
            (changed = session_wait(session, seen, deadline) ? 0 : -1))
            break;
    }
    feed->users--;
    feed_add_demand(session, feed, -demand);
    return changed;
}

/* None leaves the rest to Python. */
COLD static PyObject *feed_receive(Endpoint *endpoint, Session *session, Feed *feed,
                                   Py_ssize_t most, double deadline) {
    for (;;) {
        uint64_t mark = ipcrt_inlet_mark(&feed->inlet);
        PyObject *taken = feed_take(session, feed, most, endpoint);
        int changed =
            taken == Py_None ? feed_await(session, feed, mark, MAX(most, 1), deadline) : 0;
        if (!changed)
            return taken;
        Py_DECREF(taken);
        if (changed < 0)
            return NULL;
    }
}

static bool most_parse(PyObject *value, Py_ssize_t *most) {
    *most = value ? PyNumber_AsSsize_t(value, NULL) : 256;
    if (*most < 1 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "max must be 1 or more, not %R", value);
    *most = MIN(*most, IPCRT_MAX_BATCH);
    return *most >= 1;
}

static inline bool recv_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                              bool many, PyObject **values, Py_ssize_t *most, double *timeout) {
    *most = 0;
    *timeout = INFINITY;
    return !(count || keywords || many) ||
           (arguments_parse(many ? &recv_many_signature : &recv_signature, args, count, keywords,
                            values) &&
            seconds_parse(values[RECV_TIMEOUT], "timeout", timeout) &&
            (!many || most_parse(values[RECV_MAX], most)));
}

/* The usual course. With None, `*deadline` has become absolute, and `*empty` may be a feed. */
static inline PyObject *recv_try(Endpoint *self, PyObject **values, Py_ssize_t most,
                                 double *deadline, Feed **empty) {
    Session *session = (Session *)Py_XNewRef(self->connection);
    Feed *feed =
        session && session->unacked < session->unacked_mark ? feed_for(session, values) : NULL;
    PyObject *result = feed ? feed_take(session, feed, most, self) : Py_NewRef(Py_None);
    if (UNLIKELY(result == Py_None)) {
        *deadline = deadline_after(*deadline);
        if (feed && self->may_wait)
            Py_SETREF(result, feed_receive(self, session, feed, most, *deadline));
        else if (feed && empty)
            Py_XSETREF(*empty, (Feed *)Py_NewRef(feed));
    }
    Py_XDECREF(feed);
    Py_XDECREF(session);
    return result;
}

static Receiver *receiver_new(Endpoint *endpoint, PyObject **values, Py_ssize_t most,
                              double deadline) {
    Receiver *self = PyObject_New(Receiver, glue.Receiver);
    if (!self)
        return NULL;
    self->endpoint = (Endpoint *)Py_NewRef(endpoint);
    for (size_t i = 0; i < COUNT_OF(self->values); i++)
        self->values[i] = Py_XNewRef(values[i]);
    self->most = most;
    self->deadline = deadline;
    self->waited = false;
    self->session = NULL;
    self->feed = NULL;
    return self;
}

static void receiver_dealloc(Receiver *self) {
    for (size_t i = 0; i < COUNT_OF(self->values); i++)
        Py_XDECREF(self->values[i]);
    Py_XDECREF(self->feed);
    Py_XDECREF(self->session);
    Py_DECREF(self->endpoint);
    object_free(self);
}

/* None if the offer that Python found has gone, or its feed has been given another selector. */
static PyObject *receiver_take_found(Receiver *self) {
    Session *session = self->session;
    Feed *feed = self->feed;
    self->session = NULL;
    self->feed = NULL;
    PyObject *result = session && feed->generation == self->generation
                           ? feed_take(session, feed, self->most, self->endpoint)
                           : Py_NewRef(Py_None);
    Py_XDECREF(feed);
    Py_XDECREF(session);
    return result;
}

/* None only if the endpoint may not wait. */
static inline PyObject *receiver_take(Receiver *self) {
    PyObject *result = self->waited ? receiver_take_found(self)
                                    : recv_try(self->endpoint, self->values, self->most,
                                               &self->deadline, &self->feed);
    self->waited = true;
    while (UNLIKELY(result == Py_None) && self->endpoint->may_wait) {
        Py_SETREF(result, PyObject_CallMethod(OBJECT(self->endpoint), "_await_offer", "O", self));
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
    Session *session;
    Feed *feed;
    if (!PyArg_ParseTuple(args, "O!O!", glue.Session, &session, glue.Feed, &feed))
        return NULL;
    self->generation = feed->generation;
    Py_XSETREF(self->feed, (Feed *)Py_NewRef(feed));
    Py_XSETREF(self->session, (Session *)Py_NewRef(session));
    Py_RETURN_NONE;
}

static PyGetSetDef receiver_getters[] = {
    {"result", (getter)receiver_result, NULL, NULL, NULL},
    {"result_or_raise", (getter)receiver_result_or_raise, NULL, NULL, NULL},
    {"unpickled", (getter)receiver_unpickled, NULL, NULL, NULL},
    {"selectors", (getter)receiver_selectors, NULL, NULL, NULL},
    {0}};

static PyMemberDef receiver_members[] = {
    {"queue", T_OBJECT, offsetof(Receiver, values[QUEUE]), READONLY, NULL},
    MEMBER(Receiver, most, T_PYSSIZET, READONLY),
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

static inline PyObject *endpoint_prepare(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                         PyObject *keywords, bool many) {
    PyObject *values[RECV_ARGUMENTS] = {0};
    Py_ssize_t most;
    double timeout;
    return recv_parse(args, count, keywords, many, values, &most, &timeout)
               ? OBJECT(receiver_new(self, values, most, timeout))
               : NULL;
}

static PyObject *endpoint_receiver(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords) {
    return endpoint_prepare(self, args, count, keywords, false);
}

static PyObject *endpoint_batch_receiver(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                         PyObject *keywords) {
    return endpoint_prepare(self, args, count, keywords, true);
}

COLD static PyObject *recv_in_python(Endpoint *self, PyObject **values, Py_ssize_t most,
                                     double deadline) {
    Receiver *receiver = receiver_new(self, values, most, deadline);
    if (!receiver)
        return NULL;
    receiver->waited = true;
    PyObject *result = receiver_take(receiver);
    Py_DECREF(receiver);
    return result;
}

static inline PyObject *endpoint_receive(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                         PyObject *keywords, bool many) {
    PyObject *values[RECV_ARGUMENTS] = {0};
    Py_ssize_t most;
    double deadline;
    if (!recv_parse(args, count, keywords, many, values, &most, &deadline))
        return NULL;
    PyObject *result = recv_try(self, values, most, &deadline, NULL);
    if (UNLIKELY(result == Py_None))
        Py_SETREF(result, recv_in_python(self, values, most, deadline));
    return result;
}

HOT static PyObject *endpoint_recv(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords) {
    return endpoint_receive(self, args, count, keywords, false);
}

HOT static PyObject *endpoint_recv_many(Endpoint *self, PyObject *const *args, Py_ssize_t count,
                                        PyObject *keywords) {
    return endpoint_receive(self, args, count, keywords, true);
}
