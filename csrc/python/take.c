/* Feed, and taking messages from it. Messages are built first and the offers taken afterwards, so
 * a take that fails, for a recall or for want of memory, has consumed nothing. */
#include "glue.h"

static PyObject *feed_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Session *session;
    unsigned short slot;
    if (!PyArg_ParseTuple(args, "O!H", glue.Session, &session, &slot))
        return NULL;
    Feed *self = (Feed *)type->tp_alloc(type, 0);
    if (self) {
        self->slot = slot % IPCRT_FEEDS;
        self->lanes = (Mapping *)Py_NewRef(session->lanes);
        ipcrt_inlet_init(&self->inlet, &session->core, self->slot);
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

/* A retired feed's slot may be another's by now, and an inherited one is the parent's. */
void feed_add_demand(Session *session, Feed *self, long change) {
    self->demand += (unsigned)change;
    if (!self->retired && !ipcrt_session_inherited(&session->core))
        STORE(self->inlet.state->demand, self->demand);
}

static PyObject *feed_add_demand_method(Feed *self, PyObject *change) {
    self->demand += (unsigned)PyLong_AsLong(change);
    STORE(self->inlet.state->demand, self->demand);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *feed_current_mark(Feed *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(ipcrt_inlet_mark(&self->inlet));
}

static PyObject *feed_delegated(Feed *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(LOAD(self->inlet.state->delegated));
}

/* Of a dict of marks, all the keys but those feeds that are open and still at theirs. */
static PyObject *feeds_moved(PyObject *Py_UNUSED(module), PyObject *marks) {
    PyObject *moved = PyList_New(0), *key, *mark;
    for (Py_ssize_t at = 0; moved && PyDict_Next(marks, &at, &key, &mark);) {
        Feed *feed = (Feed *)key;
        bool still = PyObject_TypeCheck(key, glue.Feed) && !feed->retired &&
                     ipcrt_inlet_mark(&feed->inlet) == PyLong_AsUnsignedLongLongMask(mark);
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
        {Py_tp_methods,
         (PyMethodDef[]){{"add_demand", METHOD(feed_add_demand_method), METH_O, NULL}, {0}}},
        {Py_tp_getset, (PyGetSetDef[]){{"mark", (getter)feed_current_mark, NULL, NULL, NULL},
                                       {"delegated", (getter)feed_delegated, NULL, NULL, NULL},
                                       {0}}},
        {Py_tp_members, (PyMemberDef[]){MEMBER(Feed, slot, T_USHORT, READONLY),
                                        MEMBER(Feed, generation, T_USHORT, 0),
                                        MEMBER(Feed, users, T_UINT, 0),
                                        MEMBER(Feed, in_hand, T_LONGLONG, 0),
                                        MEMBER(Feed, retired, T_BOOL, 0),
                                        MEMBER(Feed, key, T_OBJECT, 0),
                                        MEMBER(Feed, missing, T_OBJECT, 0),
                                        MEMBER(Feed, fetched, T_OBJECT, 0),
                                        {0}}},
        {0}}};

/* The mapping that holds a payload which is not in the ring; NULL if it has to be fetched. */
static Mapping *payload_mapping(Session *session, Feed *feed, const struct ipcrt_offer *offer,
                                size_t *offset) {
    if (offer->record.flags & IPCRT_IN_ARENA) {
        PyObject *number = PyLong_FromUnsignedLong(offer->arena);
        PyObject *arena = number ? PyDict_GetItem(session->mappings, number) : NULL;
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

static bool offer_expired(const Session *session, const struct ipcrt_offer *offer) {
    return offer->expires_ns && !offer->outcome &&
           offer->expires_ns <= monotonic_ns() + (uint64_t)session->clock_offset_ns;
}

/* NULL with no exception if this offer cannot be taken now. `*absent` says to fetch its payload. */
static inline Message *offer_read(Session *session, Feed *feed, const uint8_t *bytes, size_t size,
                                  struct ipcrt_offer *offer, bool *absent) {
    if (size < IPCRT_SHORT_OFFER)
        return NULL;
    ipcrt_snapshot(offer, bytes, IPCRT_SHORT_OFFER);
    Origin *origin = feed->contexts[offer->context];
    size_t payload_size = ipcrt_shape_size(offer->shape), offset;
    if (!origin || offer->generation != feed->generation || offer_expired(session, offer))
        return NULL;
    if (LIKELY(!(offer->record.flags & (IPCRT_IN_ARENA | IPCRT_ELSEWHERE))))
        return payload_size <= size - IPCRT_SHORT_OFFER
                   ? message_new(session, offer, origin, bytes + IPCRT_SHORT_OFFER, NULL)
                   : NULL;
    if (size < sizeof *offer)
        return NULL;
    ipcrt_snapshot(&offer->arena, bytes + IPCRT_SHORT_OFFER, sizeof *offer - IPCRT_SHORT_OFFER);
    Mapping *mapping = payload_mapping(session, feed, offer, &offset);
    *absent = !mapping;
    if (!mapping || offset + payload_size > mapping->size)
        return NULL;
    bool lent = offer->record.flags & (IPCRT_LENT | IPCRT_ELSEWHERE);
    return message_new(session, offer, origin, mapping->bytes + offset, lent ? mapping : NULL);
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
static inline Py_ssize_t feed_read(Session *session, Feed *feed, Message **messages,
                                   Py_ssize_t most, uint64_t *end) {
    Py_ssize_t count = 0;
    struct ipcrt_record record;
    const uint8_t *bytes;
    for (size_t size; count < most && (size = ipcrt_inlet_peek(&feed->inlet, &record, &bytes));) {
        feed->inlet.position += size;
        if (UNLIKELY(record.kind != IPCRT_OFFER)) {
            if (record.kind == IPCRT_CONTEXT && !context_read(feed, record, bytes, size))
                break;
            continue;
        }
        struct ipcrt_offer offer;
        bool absent = false;
        if (!(messages[count] = offer_read(session, feed, bytes, size, &offer, &absent))) {
            if (absent && !count && !PyErr_Occurred())
                Py_XSETREF(feed->missing, Py_BuildValue("IKK", offer.record.argument, offer.serial,
                                                        offer.created_ns));
            break;
        }
        *end = feed->inlet.position;
        count++;
    }
    return count;
}

COLD static void session_forget_mapping(Session *session, Mapping *mapping) {
    PyObject *number, *each;
    for (Py_ssize_t at = 0; PyDict_Next(session->mappings, &at, &number, &each);) {
        if (each == OBJECT(mapping)) {
            PyDict_DelItem(session->mappings, number);
            return;
        }
    }
}

static inline void message_own(Session *session, Message *message, Endpoint *owner) {
    if (message->flags & IPCRT_NEEDS_ACK || message->origin->is_request)
        message->owner = Py_XNewRef(owner);
    if (LIKELY(!(message->flags & (IPCRT_NEEDS_ACK | IPCRT_LENT))))
        return;
    if (message->flags & IPCRT_NEEDS_ACK)
        message_set_settlement(message, UNSETTLED);
    if (message->flags & IPCRT_LENT) {
        Lease *lease = (Lease *)message->body;
        lease->session = (Session *)Py_NewRef(session);
        if (UNLIKELY(lease->mapping->size > LARGEST_SHARED_ARENA))
            session_forget_mapping(session, lease->mapping);
    }
}

/* Whether a take would get a message. If its payload must be fetched first, this sets `missing`. */
PyObject *feed_has_offer(Session *session, Feed *feed) {
    Message *message = NULL;
    uint64_t end;
    bool offered = !feed->retired && ipcrt_session_usable(&session->core) &&
                   ipcrt_inlet_begin(&feed->inlet) && feed_read(session, feed, &message, 1, &end);
    Py_XDECREF(message);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(offered);
}

static inline Py_ssize_t feed_take_into(Session *session, Feed *feed, Message **messages,
                                        Py_ssize_t most, Endpoint *owner) {
    while (!feed->retired && ipcrt_session_usable(&session->core) &&
           ipcrt_inlet_begin(&feed->inlet)) {
        uint64_t end = 0;
        Py_ssize_t count = feed_read(session, feed, messages, most, &end);
        if (count < most && PyErr_Occurred()) {
            while (count)
                Py_DECREF(messages[--count]);
            return -1;
        }
        if (!count)
            return 0;
        if (LIKELY(ipcrt_inlet_take(&session->core, &feed->inlet, end))) {
            for (Py_ssize_t i = 0; i < count; i++)
                message_own(session, messages[i], owner);
            feed->in_hand += count;
            Py_CLEAR(feed->fetched);
            return count;
        }
        while (count)
            Py_DECREF(messages[--count]);
    }
    return 0;
}

static PyObject *feed_take_list(Session *session, Feed *feed, Py_ssize_t most, Endpoint *owner) {
    PyObject *list = PyList_New(MIN(most, IPCRT_MAX_BATCH));
    if (!list)
        return NULL;
    Message **messages = (Message **)&PyList_GET_ITEM(list, 0);
    Py_ssize_t count = feed_take_into(session, feed, messages, PyList_GET_SIZE(list), owner);
    Py_SET_SIZE(list, MAX(count, 0));
    if (count > 0)
        return list;
    Py_DECREF(list);
    return count ? NULL : Py_NewRef(Py_None);
}

PyObject *feed_take(Session *session, Feed *feed, Py_ssize_t most, Endpoint *owner) {
    if (most > 0)
        return feed_take_list(session, feed, most, owner);
    Message *message;
    Py_ssize_t count = feed_take_into(session, feed, &message, 1, owner);
    return count > 0 ? OBJECT(message) : count ? NULL : Py_NewRef(Py_None);
}
