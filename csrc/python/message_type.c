/* Message as Python sees it. What is not per-message work is passed on to the functions of
 * ipcrt/_client/messaging/message.py, since a Python subclass would be slower to make and free. */
#include "glue.h"

#define GETTER(name) static PyObject *message_##name(Message *self, void *Py_UNUSED(unused))

GETTER(body) {
    if (UNLIKELY(!PyBytes_CheckExact(self->body))) {
        Lease *lease = (Lease *)self->body;
        PyObject *bytes = PyBytes_FromStringAndSize((char *)lease->bytes, (Py_ssize_t)lease->size);
        if (!bytes)
            return NULL;
        Py_SETREF(self->body, bytes);
    }
    return Py_NewRef(self->body);
}

GETTER(view) { return PyMemoryView_FromObject(self->body); }
GETTER(dead) {
    return self->outcome ? PyObject_CallOneArg(glue.death, OBJECT(self)) : Py_NewRef(Py_None);
}
GETTER(is_request) { return PyBool_FromLong(self->origin->is_request); }
GETTER(persistent) { return PyBool_FromLong(self->flags & IPCRT_PERSISTENT); }
GETTER(created) { return PyFloat_FromDouble((double)self->created_ns / 1e9); }

GETTER(id) {
    char digits[IPCRT_ID_DIGITS];
    ipcrt_id_format(message_identity(self), digits);
    return PyUnicode_FromStringAndSize(digits, sizeof digits);
}

GETTER(expires) {
    if (!self->expires_ns || self->outcome)
        Py_RETURN_NONE;
    uint64_t left_ns =
        self->expires_ns - (uint64_t)self->connection->core.clock_offset_ns - monotonic_ns();
    return PyFloat_FromDouble((double)(clock_ns(CLOCK_REALTIME) + left_ns) / 1e9);
}

GETTER(_all_headers) {
    if (!self->shape.headers)
        return PyDict_New();
    return PyObject_CallFunction(glue.decode_headers, "y#", PyBytes_AS_STRING(self->tail),
                                 (Py_ssize_t)self->shape.headers);
}

GETTER(headers) {
    if (self->headers)
        return Py_NewRef(self->headers);
    PyObject *headers = message__all_headers(self, NULL);
    if (headers && self->shape.content == IPCRT_ARRAY &&
        PyDict_DelItemString(headers, ARRAY_HEADER))
        PyErr_Clear();
    Py_XSETREF(self->headers, Py_XNewRef(headers));
    return headers;
}

GETTER(correlation_id) {
    if (!self->shape.correlation)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(PyBytes_AS_STRING(self->tail) + self->shape.headers,
                                self->shape.correlation, "replace");
}

static PyObject *message_ack(Message *self, PyObject *Py_UNUSED(unused)) {
    if (self->ack_state == FINAL)
        Py_RETURN_NONE;
    if (LIKELY(self->ack_state == UNACKED && message_post_ack(self, IPCRT_ACK, 0, NULL, 0)))
        Py_RETURN_NONE;
    return PyObject_CallFunction(glue.finish_ack, "Oi", self, IPCRT_ACK);
}

static PyObject *message_exit(Message *self, PyObject *const *args, Py_ssize_t count) {
    if (self->ack_state != UNACKED)
        Py_RETURN_NONE;
    if (count && args[0] != Py_None)
        return PyObject_CallOneArg(glue.give_back, OBJECT(self));
    return message_ack(self, NULL);
}

static PyObject *message_repr(PyObject *self) { return PyObject_CallOneArg(glue.describe, self); }

#define IN_PYTHON(name)                                                                            \
    static PyObject *message_##name(Message *self, PyObject *const *args, Py_ssize_t count,        \
                                    PyObject *keywords) {                                          \
        return call_as_method(glue.name, self, args, count, keywords);                             \
    }
IN_PYTHON(decode)
IN_PYTHON(nack)
IN_PYTHON(enter_async)
IN_PYTHON(exit_async)

#define FIELD(name, index) {name, (getter)message_origin_field, NULL, NULL, (void *)index}
#define COMPUTED(name) {#name, (getter)message_##name, NULL, NULL, NULL}
#define PRIVATE(name, field, code) MEMBER_AT(Message, name, field, code, READONLY)

static PyGetSetDef message_getters[] = {COMPUTED(id),
                                        COMPUTED(dead),
                                        COMPUTED(is_request),
                                        COMPUTED(view),
                                        COMPUTED(persistent),
                                        COMPUTED(created),
                                        COMPUTED(expires),
                                        COMPUTED(headers),
                                        COMPUTED(_all_headers),
                                        COMPUTED(correlation_id),
                                        FIELD("sender", IPCRT_SENDER_FIELD),
                                        FIELD("to", IPCRT_TO_FIELD),
                                        FIELD("type", IPCRT_TYPE_FIELD),
                                        FIELD("path", IPCRT_PATH_FIELD),
                                        FIELD("topic", IPCRT_TOPIC_FIELD),
                                        FIELD("_reply_to", IPCRT_REPLY_TO_FIELD),
                                        {0}};

static PyMemberDef message_members[] = {MEMBER(Message, body, T_OBJECT_EX, READONLY),
                                        MEMBER(Message, priority, T_UBYTE, READONLY),
                                        MEMBER(Message, deliveries, T_USHORT, READONLY),
                                        PRIVATE("_serial", serial, T_ULONGLONG),
                                        PRIVATE("_handle", handle, T_UINT),
                                        PRIVATE("_flags", flags, T_UBYTE),
                                        PRIVATE("_outcome", outcome, T_UBYTE),
                                        PRIVATE("_died_ns", expires_ns, T_ULONGLONG),
                                        PRIVATE("_content", shape.content, T_UBYTE),
                                        PRIVATE("_ack_state", ack_state, T_UBYTE),
                                        PRIVATE("_settlement", ack_state, T_UBYTE),
                                        PRIVATE("_connection", connection, T_OBJECT),
                                        PRIVATE("_app", owner, T_OBJECT),
                                        {0}};

static PyMethodDef message_methods[] = {
    {"ack", METHOD(message_ack), METH_NOARGS, "Say that the message has been dealt with."},
    CALL("nack", message_nack,
         "nack($self, delay=None)\n--\n\n"
         "Give the message back, to be delivered again after `delay`, or the queue's retry_delay."),
    CALL("decode", message_decode,
         "decode($self, type=...)\n--\n\n"
         "The body as it was sent: bytes, text, a value or an array, checked against `type`."),
    CALL(
        "reply", message_reply,
        "reply($self, body, *, type=None, headers=None, priority=4, ttl=None, timeout=None)\n--\n\n"
        "Answer a request. It does not raise because the asker has gone."),
    CALL("_reply_now", message_reply_now, NULL),
    CALL("__aenter__", message_enter_async, NULL),
    CALL("__aexit__", message_exit_async, NULL),
    {"_post", METHOD(message_post_method), METH_VARARGS, NULL},
    {"_change_ack_state", METHOD(message_change_ack_state), METH_VARARGS, NULL},
    {"__enter__", METHOD(return_self), METH_NOARGS, NULL},
    {"__exit__", METHOD(message_exit), METH_FASTCALL, NULL},
    {0}};

static PyType_Spec message_spec = {
    "ipcrt.Message", sizeof(Message), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_doc, "A message that was taken or browsed."},
                    {Py_tp_dealloc, message_dealloc},
                    {Py_tp_repr, message_repr},
                    {Py_tp_getset, message_getters},
                    {Py_tp_members, message_members},
                    {Py_tp_methods, message_methods},
                    {0}}};

/* A subclass, so that the usual `body` can be a plain slot, which the interpreter reads at once. */
static PyType_Spec leased_message_spec = {
    "ipcrt.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, message_dealloc},
                    {Py_tp_getset, (PyGetSetDef[]){COMPUTED(body), {0}}},
                    {0}}};
