/* Message and Origin. Fields become Python objects only when they are asked for. The methods that
 * are not per-message work are added by ipcrt/_client/message.py. */
#include "glue.h"

Origin *origin_new(const void *bytes, size_t size) {
    Origin *self = PyObject_New(Origin, glue.Origin);
    if (!self)
        return NULL;
    self->decoded = NULL;
    if (!(self->encoded = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size)))
        Py_CLEAR(self);
    else
        self->is_request =
            *ipcrt_origin_field(PyBytes_AS_STRING(self->encoded), size, IPCRT_REPLY_TO_FIELD);
    return self;
}

static void origin_dealloc(Origin *self) {
    Py_XDECREF(self->encoded);
    Py_XDECREF(self->decoded);
    object_free(self);
}

static PyType_Spec origin_spec = {"ipcrt._glue.Origin", sizeof(Origin), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                  (PyType_Slot[]){{Py_tp_dealloc, origin_dealloc}, {0}}};

/* The interpreter's allocator is slow at freeing and making a batch of these over and over. */
static struct {
    Message *at[1024];
    size_t count;
} spare_messages;

static inline Message *message_allocate(bool lent) {
    PyTypeObject *type = lent ? glue.LentMessage : glue.Message;
    if (!spare_messages.count)
        return PyObject_New(Message, type);
    return (Message *)PyObject_Init(OBJECT(spare_messages.at[--spare_messages.count]), type);
}

/* Copies the body, unless there is a `lender` to keep it in. */
Message *message_new(Session *session, const struct ipcrt_offer *offer, Origin *origin,
                     const uint8_t *payload, Mapping *lender) {
    Message *self = message_allocate(lender);
    if (UNLIKELY(!self))
        return NULL;
    self->origin = (Origin *)Py_NewRef(origin);
    self->session = (Session *)Py_NewRef(session);
    self->tail = self->headers = self->owner = NULL;
    self->shape = offer->shape;
    self->serial = offer->serial;
    self->created_ns = offer->created_ns;
    self->expires_ns = offer->expires_ns;
    self->handle = offer->record.argument;
    self->deliveries = offer->deliveries;
    self->priority = offer->priority;
    self->outcome = offer->outcome;
    self->flags = offer->record.flags & (lender ? 0xff : ~IPCRT_LENT);
    self->settlement = FINAL;
    if (UNLIKELY(lender)) {
        Lease *lease = lease_new(lender, (uint8_t *)payload, offer->shape.body);
        if (lease)
            lease->loan = offer->loan;
        self->body = OBJECT(lease);
    } else {
        self->body = PyBytes_FromStringAndSize((const char *)payload, offer->shape.body);
    }
    Py_ssize_t tail_size = offer->shape.headers + offer->shape.correlation;
    if (tail_size && self->body)
        self->tail =
            PyBytes_FromStringAndSize((const char *)payload + offer->shape.body, tail_size);
    if (UNLIKELY(!self->body || (tail_size && !self->tail)))
        Py_CLEAR(self);
    return self;
}

static void message_dealloc(Message *self) {
    Py_XDECREF(self->body);
    Py_XDECREF(self->tail);
    Py_XDECREF(self->headers);
    Py_DECREF(self->origin);
    Py_DECREF(self->session);
    Py_XDECREF(self->owner);
    PyTypeObject *type = Py_TYPE(self);
    if (spare_messages.count < COUNT_OF(spare_messages.at))
        spare_messages.at[spare_messages.count++] = self;
    else
        PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *message_browsed(PyObject *Py_UNUSED(module), PyObject *args) {
    Session *session;
    const char *encoded_offer, *encoded_origin;
    Py_ssize_t offer_size, origin_size;
    Py_buffer payload;
    if (!PyArg_ParseTuple(args, "O!y#y#y*", glue.Session, &session, &encoded_offer, &offer_size,
                          &encoded_origin, &origin_size, &payload))
        return NULL;
    struct ipcrt_offer offer = {0};
    memcpy(&offer, encoded_offer, MIN((size_t)offer_size, sizeof offer));
    Origin *origin = origin_new(encoded_origin, (size_t)origin_size);
    Message *self = NULL;
    if (ipcrt_shape_size(offer.shape) > (size_t)payload.len)
        PyErr_Format(PyExc_ValueError, "the payload is shorter than its offer says");
    else if (origin && (self = message_new(session, &offer, origin, payload.buf, NULL)))
        self->settlement = BROWSED;
    Py_XDECREF(origin);
    PyBuffer_Release(&payload);
    return OBJECT(self);
}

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
GETTER(persistent) { return PyBool_FromLong(self->flags & IPCRT_PERSISTENT); }
GETTER(created) { return PyFloat_FromDouble((double)self->created_ns / 1e9); }

GETTER(expires) {
    if (!self->expires_ns || self->outcome)
        Py_RETURN_NONE;
    uint64_t left_ns = self->expires_ns - (uint64_t)self->session->clock_offset_ns - monotonic_ns();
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

PyObject *message_origin_field(Message *self, void *field) {
    Origin *origin = self->origin;
    if (UNLIKELY(!origin->decoded)) {
        PyObject *decoded =
            PyObject_CallFunctionObjArgs(glue.decode_origin, self->session, origin->encoded, NULL);
        if (!decoded)
            return NULL;
        Py_XSETREF(origin->decoded, decoded);
    }
    return Py_XNewRef(PyTuple_GetItem(origin->decoded, (Py_ssize_t)field));
}

static PyObject *message_ack(Message *self, PyObject *Py_UNUSED(unused)) {
    if (self->settlement == FINAL)
        Py_RETURN_NONE;
    if (LIKELY(self->settlement == UNSETTLED &&
               message_post_settlement(self, IPCRT_ACK, 0, NULL, 0)))
        Py_RETURN_NONE;
    return PyObject_CallMethod(OBJECT(self), "_settle", "iy", IPCRT_ACK, "");
}

static PyObject *message_enter(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_NewRef(self);
}

static PyObject *message_exit(Message *self, PyObject *const *args, Py_ssize_t count) {
    if (self->settlement != UNSETTLED)
        Py_RETURN_NONE;
    if (count && args[0] != Py_None)
        return PyObject_CallMethod(OBJECT(self), "_give_back", NULL);
    return message_ack(self, NULL);
}

#define FIELD(name, index) {name, (getter)message_origin_field, NULL, NULL, (void *)index}
#define COMPUTED(name) {#name, (getter)message_##name, NULL, NULL, NULL}
#define PRIVATE(name, field, code, flags) {name, code, offsetof(Message, field), flags, NULL}

static PyGetSetDef message_getters[] = {
    COMPUTED(view),
    COMPUTED(persistent),
    COMPUTED(created),
    COMPUTED(expires),
    COMPUTED(headers),
    COMPUTED(_all_headers),
    COMPUTED(correlation_id),
    FIELD("sender", SENDER_FIELD),
    FIELD("to", TO_FIELD),
    FIELD("type", TYPE_FIELD),
    FIELD("path", PATH_FIELD),
    FIELD("topic", TOPIC_FIELD),
    FIELD("_id_prefix", PREFIX_FIELD),
    FIELD("_reply_to", REPLY_TO_FIELD),
    {"_settlement", (getter)message_get_settlement, (setter)message_assign_settlement, NULL, NULL},
    {0}};

static PyMemberDef message_members[] = {MEMBER(Message, body, T_OBJECT_EX, READONLY),
                                        MEMBER(Message, priority, T_UBYTE, READONLY),
                                        MEMBER(Message, deliveries, T_USHORT, READONLY),
                                        PRIVATE("_serial", serial, T_ULONGLONG, READONLY),
                                        PRIVATE("_handle", handle, T_UINT, READONLY),
                                        PRIVATE("_flags", flags, T_UBYTE, READONLY),
                                        PRIVATE("_outcome", outcome, T_UBYTE, READONLY),
                                        PRIVATE("_died_ns", expires_ns, T_ULONGLONG, READONLY),
                                        PRIVATE("_content", shape.content, T_UBYTE, READONLY),
                                        PRIVATE("_session", session, T_OBJECT, READONLY),
                                        {0}};

static PyMethodDef message_methods[] = {
    {"ack", METHOD(message_ack), METH_NOARGS, "Say that the message has been dealt with."},
    {"reply", METHOD(message_reply), METH_FASTCALL | METH_KEYWORDS,
     "reply($self, body, *, type=None, headers=None, priority=4, ttl=None, timeout=None)\n--\n\n"
     "Answer a request. It does not raise because the asker has gone."},
    {"_reply_now", METHOD(message_reply_now), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_post", METHOD(message_post_method), METH_VARARGS, NULL},
    {"_change_settlement", METHOD(message_change_settlement), METH_VARARGS, NULL},
    {"__enter__", METHOD(message_enter), METH_NOARGS, NULL},
    {"__exit__", METHOD(message_exit), METH_FASTCALL, NULL},
    {0}};

static PyType_Spec message_spec = {
    "ipcrt.Message", sizeof(Message), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_doc, "A message that was taken or browsed."},
                    {Py_tp_dealloc, message_dealloc},
                    {Py_tp_getset, message_getters},
                    {Py_tp_members, message_members},
                    {Py_tp_methods, message_methods},
                    {0}}};

/* A subclass, so that the usual `body` can be a plain slot, which the interpreter reads at once. */
static PyType_Spec lent_message_spec = {
    "ipcrt.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, message_dealloc},
                    {Py_tp_getset, (PyGetSetDef[]){COMPUTED(body), {0}}},
                    {0}}};
