/* Making and freeing a Message, and the Origin that it shares with others. Fields become Python
 * objects only when they are asked for: see message_type.c. */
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

/* The interpreter's allocator is slow at freeing and making a batch of messages over and over. */
static struct {
    Message *at[1024];
    size_t count;
} spare_messages;

static inline Message *message_allocate(bool leased) {
    PyTypeObject *type = leased ? glue.LeasedMessage : glue.Message;
    if (!spare_messages.count)
        return PyObject_New(Message, type);
    return (Message *)PyObject_Init(OBJECT(spare_messages.at[--spare_messages.count]), type);
}

/* Copies the body, unless it can stay in `mapping`. */
Message *message_new(Connection *connection, const struct ipcrt_offer *offer, Origin *origin,
                     const uint8_t *payload, Mapping *mapping) {
    Message *self = message_allocate(mapping);
    if (UNLIKELY(!self))
        return NULL;
    self->origin = (Origin *)Py_NewRef(origin);
    self->connection = (Connection *)Py_NewRef(connection);
    self->tail = self->headers = self->owner = NULL;
    self->shape = offer->shape;
    self->serial = offer->serial;
    self->created_ns = offer->created_ns;
    self->expires_ns = offer->expires_ns;
    self->handle = offer->record.argument;
    self->deliveries = offer->deliveries;
    self->priority = offer->priority;
    self->outcome = offer->outcome;
    self->flags = offer->record.flags & (mapping ? 0xff : ~IPCRT_LEASED);
    self->ack_state = FINAL;
    if (UNLIKELY(mapping)) {
        Lease *lease = lease_new(mapping, (uint8_t *)payload, offer->shape.body);
        if (lease)
            lease->number = offer->lease;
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

void message_dealloc(Message *self) {
    Py_XDECREF(self->body);
    Py_XDECREF(self->tail);
    Py_XDECREF(self->headers);
    Py_DECREF(self->origin);
    Py_DECREF(self->connection);
    Py_XDECREF(self->owner);
    PyTypeObject *type = Py_TYPE(self);
    if (spare_messages.count < COUNT_OF(spare_messages.at))
        spare_messages.at[spare_messages.count++] = self;
    else
        PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *message_browsed(PyObject *Py_UNUSED(module), PyObject *args) {
    Connection *connection;
    const char *encoded_offer, *encoded_origin;
    Py_ssize_t offer_size, origin_size;
    Py_buffer payload;
    if (!PyArg_ParseTuple(args, "O!y#y#y*", glue.Connection, &connection, &encoded_offer,
                          &offer_size, &encoded_origin, &origin_size, &payload))
        return NULL;
    struct ipcrt_offer offer = {0};
    memcpy(&offer, encoded_offer, MIN((size_t)offer_size, sizeof offer));
    Origin *origin = origin_new(encoded_origin, (size_t)origin_size);
    Message *self = NULL;
    if (ipcrt_shape_size(offer.shape) > (size_t)payload.len)
        PyErr_Format(PyExc_ValueError, "the payload is shorter than its offer says");
    else if (origin && (self = message_new(connection, &offer, origin, payload.buf, NULL)))
        self->ack_state = BROWSED;
    Py_XDECREF(origin);
    PyBuffer_Release(&payload);
    return OBJECT(self);
}

PyObject *message_origin_field(Message *self, void *field) {
    Origin *origin = self->origin;
    if (UNLIKELY(!origin->decoded)) {
        PyObject *decoded = PyObject_CallFunctionObjArgs(glue.decode_origin, self->connection,
                                                         origin->encoded, NULL);
        if (!decoded)
            return NULL;
        Py_XSETREF(origin->decoded, decoded);
    }
    return Py_XNewRef(PyTuple_GetItem(origin->decoded, (Py_ssize_t)field));
}

struct ipcrt_id message_identity(const Message *self) {
    struct ipcrt_id id = {.serial = self->serial};
    memcpy(&id.prefix, PyBytes_AS_STRING(self->origin->encoded), sizeof id.prefix);
    return id;
}
