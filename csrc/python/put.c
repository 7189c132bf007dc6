/* Route, and publishing drafts on it. Nothing here waits. */
#include "glue.h"

#define ALWAYS_INLINE 256    /* a payload this small costs less in the record than in an arena */
#define BUSY_ROUTE 64        /* after this many larger ones, a route is worth an arena */
#define LONG_COPY (4 << 20)  /* other threads run during a copy this long */
#define RUN_BYTES (64 << 10) /* a batch is published this much at a time */

static PyObject *route_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    unsigned short slot;
    int persistent, may_persist;
    if (!PyArg_ParseTuple(args, "Hpp", &slot, &persistent, &may_persist))
        return NULL;
    Route *self = (Route *)type->tp_alloc(type, 0);
    if (self) {
        self->outlet.slot = slot % IPCRT_ROUTES;
        self->persistent = (char)persistent;
        self->may_persist = (char)may_persist;
    }
    return OBJECT(self);
}

static void route_dealloc(Route *self) {
    Py_XDECREF(self->key);
    Py_XDECREF(self->arena);
    Py_XDECREF(self->reply_prefix);
    object_free(self);
}

static PyType_Spec route_spec = {
    "ipcrt._glue.Route", sizeof(Route), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){{Py_tp_new, route_new},
                    {Py_tp_dealloc, route_dealloc},
                    {Py_tp_members, (PyMemberDef[]){{"slot", T_USHORT, offsetof(Route, outlet.slot),
                                                     READONLY, NULL},
                                                    MEMBER(Route, persistent, T_BOOL, READONLY),
                                                    MEMBER(Route, may_persist, T_BOOL, READONLY),
                                                    MEMBER(Route, asking, T_UINT, READONLY),
                                                    MEMBER(Route, retired, T_BOOL, 0),
                                                    MEMBER(Route, replicated, T_BOOL, 0),
                                                    MEMBER(Route, key, T_OBJECT, 0),
                                                    MEMBER(Route, arena, T_OBJECT, 0),
                                                    MEMBER(Route, reply_prefix, T_OBJECT, 0),
                                                    MEMBER(Route, medium_sends, T_LONG, 0),
                                                    {0}}},
                    {0}}};

PyObject *route_key(const struct draft *draft) {
    if (LIKELY(!draft->type && !draft_variant(draft)))
        return Py_NewRef(draft->to);
    return PyTuple_Pack(3, draft->to, or_none(draft->type), or_none(draft_variant(draft)));
}

inline void payload_write(uint8_t *to, const struct draft *draft) {
    if (to != draft->view.buf)
        memcpy(to, draft->view.buf, draft->shape.body);
    to += draft->shape.body;
    if (draft->shape.headers)
        memcpy(to, PyBytes_AS_STRING(draft->headers), draft->shape.headers);
    if (draft->shape.correlation)
        memcpy(to + draft->shape.headers, draft->correlation_bytes, draft->shape.correlation);
}

/* Where a payload is: in the record unless `arena` is set. */
struct place {
    Mapping *arena;
    size_t offset;
};

/* An unread notice may have retired the arena: its old readers could see a body put there, and the
 * dispatcher would refuse it even on credit. */
bool arena_is_current(const Session *session, const Route *route) {
    return is_given(route->arena) &&
           ACQUIRE(session->core.lanes->control_count) == session->control_seen;
}

static bool place_find(const Session *session, Route *route, size_t size, struct place *place) {
    *place = (struct place){0};
    if (LIKELY(size <= ALWAYS_INLINE))
        return true;
    if (arena_is_current(session, route)) {
        Mapping *arena = (Mapping *)route->arena;
        *place = (struct place){arena, ipcrt_arena_place(arena->arena, size)};
        if (place->offset != IPCRT_NO_PLACE)
            return true;
        place->arena = NULL;
    }
    return size <= IPCRT_MAX_INLINE && ++route->medium_sends <= BUSY_ROUTE;
}

/* A loan is sent from where it was written, unless its arena has been replaced since. */
static bool place_of_loan(const Session *session, const Route *route, const struct draft *draft,
                          struct place *place) {
    const Lease *lease = (Lease *)draft->body;
    if (!Py_IS_TYPE(draft->body, glue.Lease) || lease->must_copy ||
        OBJECT(lease->mapping) != route->arena || !arena_is_current(session, route))
        return false;
    *place = (struct place){lease->mapping, (size_t)(lease->bytes - lease->mapping->bytes)};
    ipcrt_arena_hold(place->arena->arena, place->offset, 1);
    return true;
}

static void place_give_up(struct place place) {
    if (place.arena)
        ipcrt_arena_hold(place.arena->arena, place.offset, -1);
}

static bool is_persistent(const Route *route, const struct draft *draft) {
    return draft->persistent < 0 ? route->persistent : draft->persistent;
}

/* Appends the record and returns its serial, or NEVER. A payload in an arena is already there. */
static inline uint64_t record_append(Session *session, Route *route, const struct draft *draft,
                                     struct place place, uint8_t flags) {
    size_t size = ipcrt_shape_size(draft->shape);
    size_t header = sizeof(struct ipcrt_send) + (flags & IPCRT_KEYED ? IPCRT_KEY_BYTES : 0);
    size_t length = header + (place.arena ? 0 : size);
    uint64_t serial;
    struct ipcrt_send *send =
        ipcrt_session_append(&session->core, length, IPCRT_SEND_SPARE, &serial);
    if (UNLIKELY(!send))
        return NEVER;
    *send = (struct ipcrt_send){
        .record = ipcrt_record(IPCRT_SEND, flags | (place.arena ? IPCRT_IN_ARENA : 0),
                               route->outlet.slot | (uint32_t)route->outlet.epoch << 16, length),
        .shape = draft->shape,
        .expires_ns =
            draft->expires_ns ? draft->expires_ns + (uint64_t)session->clock_offset_ns : 0,
        .block = (uint32_t)(place.offset / IPCRT_BLOCK_UNIT),
        .arena = place.arena ? place.arena->arena->slot : 0,
        .priority = draft->priority,
        .by_default = draft->persistent < 0,
        .ttl_from_timeout = draft->lives_until_deadline};
    if (flags & IPCRT_KEYED)
        memcpy(send + 1, PyBytes_AS_STRING(draft->key), IPCRT_KEY_BYTES);
    if (!place.arena)
        payload_write((uint8_t *)send + header, draft);
    if (flags & IPCRT_CREDITED)
        ipcrt_outlet_spend(&route->outlet, size);
    return serial;
}

/* `held` says that credit has given the message its place. */
COLD static PyObject *ticket_for(Session *session, Route *route, uint64_t serial, uint8_t flags,
                                 bool held) {
    Ticket *ticket = ticket_new(session, serial);
    if (!ticket)
        return NULL;
    ticket->route = (Route *)Py_NewRef(route);
    ticket->placed = held;
    ticket->at_risk = !(flags & IPCRT_PERSISTENT);
    ticket->status = (held && ticket->at_risk) || flags & IPCRT_STAGED ? IPCRT_DONE : IPCRT_PENDING;
    ticket->wants_receipt = (flags & (IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED)) != 0;
    ticket->asking = !(flags & (IPCRT_CREDITED | IPCRT_STAGED));
    route->asking += (uint32_t)ticket->asking;
    session->asking += (uint32_t)ticket->asking;
    return OBJECT(ticket);
}

/* Publishes what was appended, and returns whether credit has given it its place. */
static inline bool run_publish(Session *session, Route *route, uint8_t flags) {
    session->core.urgent_until = session->core.out.head;
    ipcrt_session_publish(&session->core);
    bool held = flags & IPCRT_CREDITED && ipcrt_outlet_held(&session->core, &route->outlet);
    if (held && !(flags & IPCRT_PERSISTENT))
        session->core.at_risk_until = session->core.out.head;
    return held;
}

/* Unlike a yield, or a wake-up by the dispatcher, a sleep lets the kernel move this thread to the
 * core that has time for it. Other threads may use the session meanwhile. */
COLD static void sleep_ns(uint64_t pause_ns) {
    PyThreadState *thread = PyEval_SaveThread();
    nanosleep(&(struct timespec){.tv_nsec = (long)pause_ns}, NULL);
    PyEval_RestoreThread(thread);
}

/* After sends for which `size` bytes each were copied. An event loop takes its own pauses. */
static inline void session_pace(Session *session, size_t count, size_t size) {
    if (size <= ALWAYS_INLINE || LIKELY(!ipcrt_session_count_sends(&session->core, count, size)))
        return;
    for (uint64_t pause_ns;
         session->may_wait && (pause_ns = ipcrt_session_pause_ns(&session->core));)
        sleep_ns(pause_ns);
}

/* Before a run: gives the dispatcher a moment to catch up, if FIFOOut is nearly full. */
static void session_pace_lane(Session *session) {
    for (int left = 7; left && session->may_wait && ipcrt_session_nearly_full(&session->core);
         left--)
        sleep_ns(10 * MICROSECONDS);
}

static bool needs_ticket(uint8_t flags) {
    return flags & (IPCRT_PERSISTENT | IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED);
}

/* False if, while other threads ran, the route or its arena was replaced, or the session ended. */
static bool place_fill(Session *session, Route *route, struct place place,
                       const struct draft *draft) {
    if (draft->shape.body < LONG_COPY || draft->view.buf == place.arena->bytes + place.offset) {
        payload_write(place.arena->bytes + place.offset, draft);
        return true;
    }
    Py_INCREF(place.arena);
    PyThreadState *thread = PyEval_SaveThread();
    payload_write(place.arena->bytes + place.offset, draft);
    PyEval_RestoreThread(thread);
    bool current = route->arena == OBJECT(place.arena) && !route->retired &&
                   ipcrt_session_usable(&session->core);
    if (!current)
        place_give_up(place);
    Py_DECREF(place.arena);
    return current;
}

int session_put(Session *session, Route *route, struct draft *draft, bool staged) {
    struct ipcrt_session *core = &session->core;
    size_t size = ipcrt_shape_size(draft->shape);
    struct place place;
    Py_CLEAR(draft->ticket);
    if (UNLIKELY(draft->key) &&
        (!PyBytes_Check(draft->key) || PyBytes_GET_SIZE(draft->key) != IPCRT_KEY_BYTES))
        return PyErr_Format(PyExc_TypeError, "the key has not been digested"), -1;
    if (UNLIKELY(!ipcrt_session_usable(core))) /* first, since an inherited arena is the parent's */
        return NO_ROOM;
    if (UNLIKELY(route->retired))
        return NO_ROUTE;
    if (!(UNLIKELY(draft->purpose == LOAN) && place_of_loan(session, route, draft, &place)) &&
        UNLIKELY(!place_find(session, route, size, &place)))
        return NO_ARENA;
    if (place.arena && !place_fill(session, route, place, draft))
        return NO_ROUTE;

    uint8_t flags = draft->flags | (is_persistent(route, draft) ? IPCRT_PERSISTENT : 0) |
                    (staged ? IPCRT_STAGED : 0) | (draft->key ? IPCRT_KEYED : 0);
    /* Credit would let it overtake the route's sends that are waiting. */
    if (!staged && !draft->key && !route->asking &&
        (!place.arena || arena_is_current(session, route)) &&
        ipcrt_outlet_claim(core, &route->outlet, size))
        flags |= IPCRT_CREDITED;
    bool may_go = !session->closing &&
                  (flags & IPCRT_CREDITED || session->asking < IPCRT_MAX_PENDING_SENDS / 2);
    uint64_t serial = may_go ? record_append(session, route, draft, place, flags) : NEVER;
    if (UNLIKELY(serial == NEVER)) {
        place_give_up(place);
        return NO_ROOM;
    }
    bool held = run_publish(session, route, flags);
    draft->published = true;
    if (UNLIKELY(staged ? draft->flags : !held || needs_ticket(flags)) &&
        !(draft->ticket = ticket_for(session, route, serial, flags, held)))
        return -1;
    if (!staged && draft->purpose != LOAN)
        session_pace(session, 1, size);
    return 0;
}

/* Appends bodies for as long as they need no conversion and there is credit and room. */
static Py_ssize_t run_append(Session *session, Route *route, struct draft *draft, PyObject **bodies,
                             Py_ssize_t count, uint8_t flags, uint64_t *serials) {
    Py_ssize_t done = 0;
    for (size_t bytes = 0; done < count && bytes < RUN_BYTES && body_borrow(bodies[done], draft);
         done++) {
        size_t size = ipcrt_shape_size(draft->shape);
        struct place place;
        if (draft->view.len >= LONG_COPY ||
            !(done ? ipcrt_outlet_covers(&session->core, &route->outlet, size)
                   : ipcrt_outlet_claim(&session->core, &route->outlet, size)) ||
            !place_find(session, route, size, &place))
            break;
        if (place.arena)
            payload_write(place.arena->bytes + place.offset, draft);
        if ((serials[done] = record_append(session, route, draft, place, flags)) == NEVER) {
            place_give_up(place);
            break;
        }
        bytes += sizeof(struct ipcrt_send) + size;
    }
    return done;
}

/* Sends bodies from the draft's `position` on, with its options, and moves that along. Tickets go
 * to a list. It stops after a run whose credit was recalled: each of those has a ticket. */
HOT PyObject *session_put_run(Session *session, PyObject *args) {
    Route *route;
    Draft *options;
    PyObject *bodies, *tickets;
    if (!PyArg_ParseTuple(args, "O!O!O!O!", glue.Route, &route, glue.Draft, &options, &PyList_Type,
                          &bodies, &PyList_Type, &tickets))
        return NULL;
    struct draft draft = options->draft;
    uint8_t flags =
        draft.flags | IPCRT_CREDITED | (is_persistent(route, &draft) ? IPCRT_PERSISTENT : 0);
    uint64_t serials[RUN_BYTES / sizeof(struct ipcrt_send)];
    for (bool held = !draft.key; held;) {
        session_pace_lane(session);
        Py_ssize_t at = options->position, left = PyList_GET_SIZE(bodies) - at;
        if (at < 0 || left <= 0 || session->closing || route->asking || route->retired ||
            !ipcrt_session_usable(&session->core))
            break;
        Py_ssize_t count =
            run_append(session, route, &draft, &PyList_GET_ITEM(bodies, at), left, flags, serials);
        if (!count)
            break;
        held = run_publish(session, route, flags);
        options->position += count;
        for (Py_ssize_t i = 0; (!held || needs_ticket(flags)) && i < count; i++) {
            PyObject *ticket = ticket_for(session, route, serials[i], flags, held);
            int added = ticket ? PyList_Append(tickets, ticket) : -1;
            Py_XDECREF(ticket);
            if (added < 0)
                return NULL;
        }
        session_pace(session, (size_t)count, ipcrt_shape_size(draft.shape));
        held &= options->position < PyList_GET_SIZE(bodies);
    }
    Py_RETURN_NONE;
}
