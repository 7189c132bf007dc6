/* Feed, and taking messages from it. Messages are built first and the offers taken afterwards, so
 * a take that fails, for a recall or for want of memory, has consumed nothing. */
#include "glue.h"

static PyObject *feed_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Connection *connection;
    unsigned short slot;
    if (!PyArg_ParseTuple(args, "O!H", glue.Connection, &connection, &slot))
        return NULL;
    Feed *self = (Feed *)type->tp_alloc(type, 0);
    if (self) {
        self->slot = slot % IPCRT_FEEDS;
        self->lanes = (Mapping *)Py_NewRef(connection->lanes);
        ipcrt_reader_init(&self->reader, &connection->core, self->slot);
    }
    return OBJECT(self);
}

static void feed_dealloc(Feed *self) {
    for (unsigned i = 0; i < IPCRT_CONTEXTS; i++)
        Py_XDECREF(self->contexts[i]);
    Py_XDECREF(self->key);
    Py_XDECREF(self->lanes);
    Py_XDECREF(self->missing);
    Py_XDECREF(self->fetched);
    object_free(self);
}

bool feed_has_moved(const Feed *self, uint64_t mark) {
    return self->retired || ipcrt_reader_mark(&self->reader) != mark;
}

static PyObject *feed_current_mark(Feed *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(ipcrt_reader_mark(&self->reader));
}

static PyObject *feed_delegated(Feed *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(LOAD(self->reader.state->delegated));
}

/* Of a dict of marks, all the keys but the feeds that are open and still at their marks. */
static PyObject *feeds_moved(PyObject *Py_UNUSED(module), PyObject *marks) {
    PyObject *moved = PyList_New(0), *key, *mark;
    for (Py_ssize_t at = 0; moved && PyDict_Next(marks, &at, &key, &mark);) {
        bool still = PyObject_TypeCheck(key, glue.Feed) &&
                     !feed_has_moved((Feed *)key, PyLong_AsUnsignedLongLongMask(mark));
        if (!still && PyList_Append(moved, key))
            Py_CLEAR(moved);
    }
    return moved;
}

static PyType_Spec feed_spec = {
    "ipcrt._glue.Feed", sizeof(Feed), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){
        {Py_tp_new, feed_new},
        {Py_tp_dealloc, feed_dealloc},
        {Py_tp_getset, (PyGetSetDef[]){{"mark", (getter)feed_current_mark, NULL, NULL, NULL},
                                       {"delegated", (getter)feed_delegated, NULL, NULL, NULL},
                                       {0}}},
        {Py_tp_members,
         (PyMemberDef[]){MEMBER(Feed, slot, T_USHORT, READONLY),
                         MEMBER_AT(Feed, "generation", reader.generation, T_USHORT, 0),
                         MEMBER(Feed, users, T_UINT, 0),
                         MEMBER(Feed, in_hand, T_LONGLONG, 0),
                         MEMBER(Feed, retired, T_BOOL, 0),
                         MEMBER(Feed, key, T_OBJECT, 0),
                         MEMBER(Feed, missing, T_OBJECT, 0),
                         MEMBER(Feed, fetched, T_OBJECT, 0),
                         {0}}},
        {0}}};

/* The mapping that holds a payload which is not in the ring; NULL if it has to be fetched. */
static Mapping *payload_mapping(Connection *connection, Feed *feed, const struct ipcrt_offer *offer,
                                size_t *offset) {
    if (offer->record.flags & IPCRT_IN_ARENA) {
        PyObject *number = PyLong_FromUnsignedLong(offer->arena);
        PyObject *arena = number ? PyDict_GetItem(connection->mappings, number) : NULL;
        Py_XDECREF(number);
        *offset = (size_t)offer->block * IPCRT_BLOCK_UNIT;
        if (LIKELY(arena))
            return (Mapping *)arena;
    }
    unsigned handle;
    unsigned long long serial, created_ns;
    Mapping *copy;
    *offset = 0;
    if (is_given(feed->fetched) &&
        PyArg_ParseTuple(feed->fetched, "(IKK)O!", &handle, &serial, &created_ns, glue.Mapping,
                         &copy) &&
        handle == offer->record.argument && serial == offer->serial &&
        created_ns == offer->created_ns)
        return copy;
    return NULL;
}

/* NULL with no exception if this offer cannot be taken now. `*absent` says to fetch its payload. */
static inline Message *offer_read(Connection *connection, Feed *feed, const uint8_t *bytes,
                                  size_t size, struct ipcrt_offer *offer, bool *absent) {
    if (!ipcrt_reader_decode(&connection->core, &feed->reader, bytes, size, offer))
        return NULL;
    Origin *origin = feed->contexts[offer->context];
    if (!origin)
        return NULL;
    if (LIKELY(!(offer->record.flags & (IPCRT_IN_ARENA | IPCRT_ELSEWHERE))))
        return message_new(connection, offer, origin, bytes + IPCRT_SHORT_OFFER, NULL);
    size_t offset;
    Mapping *mapping = payload_mapping(connection, feed, offer, &offset);
    *absent = !mapping;
    if (!mapping || offset + ipcrt_shape_size(offer->shape) > mapping->size)
        return NULL;
    bool leased = offer->record.flags & (IPCRT_LEASED | IPCRT_ELSEWHERE);
    return message_new(connection, offer, origin, mapping->bytes + offset, leased ? mapping : NULL);
}

COLD static bool context_read(Feed *feed, struct ipcrt_record record, const uint8_t *bytes,
                              size_t size) {
    size_t origin_size = MIN(record.argument >> 16, size - sizeof record);
    Origin *origin = origin_new(bytes + sizeof record, origin_size);
    if (origin)
        Py_XSETREF(feed->contexts[record.argument % IPCRT_CONTEXTS], origin);
    return origin;
}

/* Builds messages for the offers at the cursor, and returns how many, with where they end. */
static inline Py_ssize_t feed_read(Connection *connection, Feed *feed, Message **messages,
                                   Py_ssize_t max, uint64_t *end) {
    Py_ssize_t count = 0;
    struct ipcrt_record record;
    const uint8_t *bytes;
    for (size_t size; count < max && (size = ipcrt_reader_peek(&feed->reader, &record, &bytes));) {
        feed->reader.position += size;
        if (UNLIKELY(record.kind != IPCRT_OFFER)) {
            if (record.kind == IPCRT_CONTEXT && !context_read(feed, record, bytes, size))
                break;
            continue;
        }
        struct ipcrt_offer offer;
        bool absent = false;
        if (!(messages[count] = offer_read(connection, feed, bytes, size, &offer, &absent))) {
            if (absent && !count && !PyErr_Occurred())
                Py_XSETREF(feed->missing, Py_BuildValue("IKK", offer.record.argument, offer.serial,
                                                        offer.created_ns));
            break;
        }
        *end = feed->reader.position;
        count++;
    }
    return count;
}

COLD static void connection_forget_mapping(Connection *connection, Mapping *mapping) {
    PyObject *number, *each;
    for (Py_ssize_t at = 0; PyDict_Next(connection->mappings, &at, &number, &each);) {
        if (each == OBJECT(mapping)) {
            PyDict_DelItem(connection->mappings, number);
            return;
        }
    }
}

static inline void message_own(Connection *connection, Message *message, App *owner) {
    if (message->flags & IPCRT_NEEDS_ACK || message->origin->is_request)
        message->owner = Py_XNewRef(owner);
    if (LIKELY(!(message->flags & (IPCRT_NEEDS_ACK | IPCRT_LEASED))))
        return;
    if (message->flags & IPCRT_NEEDS_ACK)
        message_set_ack_state(message, UNACKED);
    if (message->flags & IPCRT_LEASED) {
        Lease *lease = (Lease *)message->body;
        lease->connection = (Connection *)Py_NewRef(connection);
        if (UNLIKELY(lease->mapping->size > MAX_SHARED_ARENA))
            connection_forget_mapping(connection, lease->mapping);
    }
}

/* Whether a take would get a message. If its payload must be fetched first, this sets `missing`. */
PyObject *feed_has_offer(Connection *connection, Feed *feed) {
    Message *message = NULL;
    uint64_t end;
    bool offered = !feed->retired && ipcrt_connection_usable(&connection->core) &&
                   ipcrt_reader_begin(&feed->reader) &&
                   feed_read(connection, feed, &message, 1, &end);
    Py_XDECREF(message);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(offered);
}

static inline Py_ssize_t feed_take_into(Connection *connection, Feed *feed, Message **messages,
                                        Py_ssize_t max, App *owner) {
    while (!feed->retired && ipcrt_connection_usable(&connection->core) &&
           ipcrt_reader_begin(&feed->reader)) {
        uint64_t end = 0;
        Py_ssize_t count = feed_read(connection, feed, messages, max, &end);
        if (count < max && PyErr_Occurred()) {
            while (count)
                Py_DECREF(messages[--count]);
            return -1;
        }
        if (!count)
            return 0;
        if (LIKELY(ipcrt_reader_take(&connection->core, &feed->reader, end))) {
            for (Py_ssize_t i = 0; i < count; i++)
                message_own(connection, messages[i], owner);
            feed->in_hand += count;
            Py_CLEAR(feed->fetched);
            return count;
        }
        while (count)
            Py_DECREF(messages[--count]);
    }
    return 0;
}

static PyObject *feed_take_list(Connection *connection, Feed *feed, Py_ssize_t max, App *owner) {
    PyObject *list = PyList_New(MIN(max, IPCRT_MAX_BATCH));
    if (!list)
        return NULL;
    Message **messages = (Message **)&PyList_GET_ITEM(list, 0);
    Py_ssize_t count = feed_take_into(connection, feed, messages, PyList_GET_SIZE(list), owner);
    Py_SET_SIZE(list, MAX(count, 0));
    if (count > 0)
        return list;
    Py_DECREF(list);
    return count ? NULL : Py_NewRef(Py_None);
}

/* A Message, or a list if `max` > 0; None; or NULL with an exception. */
PyObject *feed_take(Connection *connection, Feed *feed, Py_ssize_t max, App *owner) {
    if (max > 0)
        return feed_take_list(connection, feed, max, owner);
    Message *message;
    Py_ssize_t count = feed_take_into(connection, feed, &message, 1, owner);
    return count > 0 ? OBJECT(message) : count ? NULL : Py_NewRef(Py_None);
}
