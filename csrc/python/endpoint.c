/* Endpoint: the base of App. Its methods (send.c, recv.c, loan.c) take the usual course of a call.
 * Whatever else happens (a new route, a time-out, a refusal, a lost runtime) is finished by Python,
 * from where they left off. */
#include "glue.h"

/* Takes over `key`, and keeps what it finds in `last`. Python explains a key that cannot be hashed.
 */
COLD void *look_up(PyObject *dict, PyObject *key, PyObject **last) {
    PyObject *value = key ? Py_XNewRef(PyDict_GetItemWithError(dict, key)) : NULL;
    if (UNLIKELY(!value))
        PyErr_Clear();
    Py_XDECREF(key);
    Py_XSETREF(*last, Py_XNewRef(value));
    return value;
}

/* Whether `key` is `first` alone, or the tuple of the three, made of these very objects. */
inline bool key_is(PyObject *key, PyObject *first, PyObject *second, PyObject *third) {
    if (LIKELY(!is_given(second) && !is_given(third)))
        return key == or_none(first);
    return key && PyTuple_CheckExact(key) && PyTuple_GET_SIZE(key) == 3 &&
           PyTuple_GET_ITEM(key, 0) == or_none(first) &&
           PyTuple_GET_ITEM(key, 1) == or_none(second) &&
           PyTuple_GET_ITEM(key, 2) == or_none(third);
}

static void endpoint_dealloc(Endpoint *self) {
    Py_XDECREF(self->connection);
    Py_XDECREF(self->receipt_type);
    object_free(self);
}

static PyObject *endpoint_get_connection(Endpoint *self, void *Py_UNUSED(unused)) {
    return Py_NewRef(or_none(self->connection));
}

static int endpoint_set_connection(Endpoint *self, PyObject *value, void *Py_UNUSED(unused)) {
    if (!value || !PyObject_TypeCheck(value, glue.Session))
        return PyErr_Format(PyExc_TypeError, "a Session is needed"), -1;
    ((Session *)value)->may_wait = self->may_wait;
    Py_XSETREF(self->connection, Py_NewRef(value));
    return 0;
}

#define CALL(name, function, doc) {name, METHOD(function), METH_FASTCALL | METH_KEYWORDS, doc}
#define OPTIONS                                                                                    \
    "type=None, headers=None, correlation_id=None, priority=4, ttl=None, persistent=None"
#define ALL_OPTIONS OPTIONS ", key=None, confirm=None, confirm_to=None, timeout=None"
#define SELECTORS "sender=None, type=None, id=None, correlation_id=None, any_of=None, timeout=None"

static PyMethodDef endpoint_methods[] = {
    CALL("send", endpoint_send,
         "send($self, to, body, *, " ALL_OPTIONS ")\n--\n\n"
         "Send a message, and return once it has a place."),
    CALL("recv", endpoint_recv,
         "recv($self, queue=None, *, " SELECTORS ")\n--\n\nTake the next matching message."),
    CALL("recv_many", endpoint_recv_many,
         "recv_many($self, queue=None, *, max=256, " SELECTORS ")\n--\n\n"
         "Wait for one matching message, and take those that are there."),
    CALL("_receiver", endpoint_receiver, NULL),
    CALL("_batch_receiver", endpoint_batch_receiver, NULL),
    CALL("request", endpoint_request,
         "request($self, to, body, *, " OPTIONS ", timeout=None)\n--\n\n"
         "Send a request, and return its reply."),
    CALL("publish", endpoint_publish,
         "publish($self, topic, body, *, " OPTIONS ", key=None, timeout=None)\n--\n\n"
         "Send a message to each subscriber, and return once it has a place with all of them."),
    CALL("loan", endpoint_loan,
         "loan($self, to, nbytes, *, " ALL_OPTIONS ")\n--\n\n"
         "For a `with` block: a buffer in shared memory, which is sent when the block ends."),
    {0}};

static PyType_Spec endpoint_spec = {
    "ipcrt._glue.Endpoint", sizeof(Endpoint), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){
        {Py_tp_dealloc, endpoint_dealloc},
        {Py_tp_methods, endpoint_methods},
        {Py_tp_members,
         (PyMemberDef[]){{"_receipt_type", T_OBJECT, offsetof(Endpoint, receipt_type), 0, NULL},
                         {"_may_wait", T_BOOL, offsetof(Endpoint, may_wait), 0, NULL},
                         {0}}},
        {Py_tp_getset, (PyGetSetDef[]){{"_connection", (getter)endpoint_get_connection,
                                        (setter)endpoint_set_connection, NULL, NULL},
                                       {0}}},
        {0}}};
