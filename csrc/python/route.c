/* Route, and putting drafts on it: finding a place for the payload, and choosing between credit and
 * a pending send. Nothing here waits for the dispatcher. */
#include "glue.h"

#define ALWAYS_INLINE 256    /* a payload this small costs less in the record than in an arena */
#define BUSY_ROUTE 64        /* after this many larger ones, a route is worth an arena */
#define LONG_COPY (4 << 20)  /* other threads run during a copy this long */
#define RUN_BYTES (64 << 10) /* a batch is published this much at a time */

static PyObject *route_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    unsigned short slot;
    int persistent, may_persist;
    if (!PyArg_ParseTuple(args, "Hpp", &slot, &persistent, &may_persist))
        return NULL;
    Route *self = (Route *)type->tp_alloc(type, 0);
    if (self) {
        self->credit.slot = slot % IPCRT_ROUTES;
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

static PyMemberDef route_members[] = {MEMBER_AT(Route, "slot", credit.slot, T_USHORT, READONLY),
                                      MEMBER(Route, persistent, T_BOOL, READONLY),
                                      MEMBER(Route, may_persist, T_BOOL, READONLY),
                                      MEMBER(Route, pending_sends, T_UINT, READONLY),
                                      MEMBER(Route, retired, T_BOOL, 0),
                                      MEMBER(Route, replicated, T_BOOL, 0),
                                      MEMBER(Route, key, T_OBJECT, 0),
                                      MEMBER(Route, arena, T_OBJECT, 0),
                                      MEMBER(Route, reply_prefix, T_OBJECT, 0),
                                      MEMBER(Route, medium_sends, T_LONG, 0),
                                      {0}};

static PyType_Spec route_spec = {"ipcrt._glue.Route", sizeof(Route), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                 (PyType_Slot[]){{Py_tp_new, route_new},
                                                 {Py_tp_dealloc, route_dealloc},
                                                 {Py_tp_members, route_members},
                                                 {0}}};

/* An unread notice may have retired the arena: its old readers could see a body put there, and the
 * dispatcher would refuse it even on credit. */
bool arena_is_current(const Connection *connection, const Route *route) {
    return is_given(route->arena) && !ipcrt_connection_control_unread(&connection->core);
}

static bool place_find(const Connection *connection, Route *route, size_t size,
                       struct ipcrt_place *place) {
    *place = (struct ipcrt_place){0};
    if (LIKELY(size <= ALWAYS_INLINE))
        return true;
    if (arena_is_current(connection, route)) {
        struct ipcrt_arena *arena = ((Mapping *)route->arena)->arena;
        *place = (struct ipcrt_place){arena, ipcrt_arena_place(arena, size)};
        if (place->offset != IPCRT_NO_PLACE)
            return true;
        place->arena = NULL;
    }
    return size <= IPCRT_MAX_INLINE && ++route->medium_sends <= BUSY_ROUTE;
}

/* A loan is sent from where it was written, unless its arena has been replaced since. */
static bool place_of_loan(const Connection *connection, const Route *route,
                          const struct draft *draft, struct ipcrt_place *place) {
    const Lease *lease = (Lease *)draft->body;
    if (!Py_IS_TYPE(draft->body, glue.Lease) || lease->must_copy ||
        OBJECT(lease->mapping) != route->arena || !arena_is_current(connection, route))
        return false;
    *place =
        (struct ipcrt_place){lease->mapping->arena, (size_t)(lease->bytes - lease->mapping->bytes)};
    ipcrt_arena_hold(place->arena, place->offset, 1);
    return true;
}

static void place_give_up(struct ipcrt_place place) {
    if (place.arena)
        ipcrt_arena_hold(place.arena, place.offset, -1);
}

static bool is_persistent(const Route *route, const struct draft *draft) {
    return draft->message.persistent < 0 ? route->persistent : draft->message.persistent;
}

/* `held` says that credit has given the message its place. */
COLD static PyObject *completion_for(Connection *connection, Route *route, uint64_t serial,
                                     uint8_t flags, bool held) {
    Completion *completion = completion_new(connection, serial);
    if (!completion)
        return NULL;
    completion->route = (Route *)Py_NewRef(route);
    completion->placed = held;
    completion->at_risk = !(flags & IPCRT_PERSISTENT);
    completion->status =
        (held && completion->at_risk) || flags & IPCRT_STAGED ? IPCRT_DONE : IPCRT_PENDING;
    completion->wants_receipt = (flags & (IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED)) != 0;
    completion->is_pending_send = !(flags & (IPCRT_CREDITED | IPCRT_STAGED));
    route->pending_sends += (uint32_t)completion->is_pending_send;
    connection->pending_sends += (uint32_t)completion->is_pending_send;
    return OBJECT(completion);
}

/* Unlike a yield, or a wake-up by the dispatcher, a sleep lets the kernel move this thread to the
 * core that has time for it. Other threads may use the connection meanwhile. */
COLD static void sleep_ns(uint64_t pause_ns) {
    PyThreadState *thread = PyEval_SaveThread();
    nanosleep(&(struct timespec){.tv_nsec = (long)pause_ns}, NULL);
    PyEval_RestoreThread(thread);
}

/* After sends for which `size` bytes each were copied. An event loop takes its own pauses. */
static inline void connection_pace(Connection *connection, size_t count, size_t size) {
    if (size <= ALWAYS_INLINE || LIKELY(!ipcrt_pace_count(&connection->core.pace, count, size)))
        return;
    for (uint64_t pause_ns;
         connection->may_wait && (pause_ns = ipcrt_connection_pause_ns(&connection->core));)
        sleep_ns(pause_ns);
}

/* Before a run: gives the dispatcher a moment to catch up, if FIFOOut is nearly full. */
static void connection_pace_lane(Connection *connection) {
    for (int left = 7;
         left && connection->may_wait && ipcrt_connection_nearly_full(&connection->core); left--)
        sleep_ns(10 * MICROSECONDS);
}

static bool needs_completion(uint8_t flags) {
    return flags & (IPCRT_PERSISTENT | IPCRT_CONFIRM_ARRIVED | IPCRT_CONFIRM_CONSUMED);
}

/* False if, while other threads ran, the route or its arena was replaced, or the connection ended.
 */
static bool place_fill(Connection *connection, Route *route, struct ipcrt_place place,
                       const struct draft *draft) {
    if (draft->message.shape.body < LONG_COPY ||
        draft->message.body == place.arena->bytes + place.offset) {
        ipcrt_payload_write(place.arena->bytes + place.offset, &draft->message);
        return true;
    }
    PyObject *mapping = Py_NewRef(route->arena);
    PyThreadState *thread = PyEval_SaveThread();
    ipcrt_payload_write(place.arena->bytes + place.offset, &draft->message);
    PyEval_RestoreThread(thread);
    bool current =
        route->arena == mapping && !route->retired && ipcrt_connection_usable(&connection->core);
    if (!current)
        place_give_up(place);
    Py_DECREF(mapping);
    return current;
}

/* Returns 0, an obstacle, or -1 with an exception. It may set the draft's completion. */
int connection_put(Connection *connection, Route *route, struct draft *draft, bool staged) {
    struct ipcrt_connection *core = &connection->core;
    size_t size = ipcrt_shape_size(draft->message.shape);
    struct ipcrt_place place;
    Py_CLEAR(draft->completion);
    if (UNLIKELY(draft->key)) {
        if (!PyBytes_Check(draft->key) || PyBytes_GET_SIZE(draft->key) != IPCRT_KEY_BYTES)
            return PyErr_Format(PyExc_TypeError, "the key has not been digested"), -1;
        draft->message.key = PyBytes_AS_STRING(draft->key);
    }
    if (UNLIKELY(
            !ipcrt_connection_usable(core))) /* first, since an inherited arena is the parent's */
        return NO_ROOM;
    if (UNLIKELY(route->retired))
        return NO_ROUTE;
    if (!(UNLIKELY(draft->purpose == LOAN) && place_of_loan(connection, route, draft, &place)) &&
        UNLIKELY(!place_find(connection, route, size, &place)))
        return NO_ARENA;
    if (place.arena && !place_fill(connection, route, place, draft))
        return NO_ROUTE;

    uint8_t flags = draft->flags | (is_persistent(route, draft) ? IPCRT_PERSISTENT : 0) |
                    (staged ? IPCRT_STAGED : 0) | (draft->key ? IPCRT_KEYED : 0);
    /* Credit would let it overtake the route's sends that are waiting. */
    if (!staged && !draft->key && !draft->identity && !route->pending_sends &&
        (!place.arena || arena_is_current(connection, route)) &&
        ipcrt_credit_claim(core, &route->credit, size))
        flags |= IPCRT_CREDITED;
    bool may_go = !connection->closing &&
                  (flags & IPCRT_CREDITED || connection->pending_sends < MAX_PENDING_SENDS);
    uint64_t serial =
        may_go ? ipcrt_send_append(core, &route->credit, &draft->message, place, flags) : NEVER;
    if (UNLIKELY(serial == NEVER)) {
        place_give_up(place);
        return NO_ROOM;
    }
    bool held = ipcrt_send_publish(core, &route->credit, flags);
    draft->published = true;
    if (UNLIKELY(staged ? draft->flags : !held || needs_completion(flags)) &&
        !(draft->completion = completion_for(connection, route, serial, flags, held)))
        return -1;
    if (!staged && draft->purpose != LOAN)
        connection_pace(connection, 1, size);
    return 0;
}

/* Appends bodies for as long as they need no conversion and there is credit and room. */
static Py_ssize_t run_append(Connection *connection, Route *route, struct draft *draft,
                             PyObject **bodies, Py_ssize_t count, uint8_t flags,
                             uint64_t *serials) {
    struct ipcrt_connection *core = &connection->core;
    Py_ssize_t done = 0;
    for (size_t bytes = 0; done < count && bytes < RUN_BYTES && body_borrow(bodies[done], draft);
         done++) {
        size_t size = ipcrt_shape_size(draft->message.shape);
        struct ipcrt_place place;
        if (draft->view.len >= LONG_COPY ||
            !(done ? ipcrt_credit_covers(core, &route->credit, size)
                   : ipcrt_credit_claim(core, &route->credit, size)) ||
            !place_find(connection, route, size, &place))
            break;
        if (place.arena)
            ipcrt_payload_write(place.arena->bytes + place.offset, &draft->message);
        if ((serials[done] =
                 ipcrt_send_append(core, &route->credit, &draft->message, place, flags)) == NEVER) {
            place_give_up(place);
            break;
        }
        bytes += sizeof(struct ipcrt_send) + size;
    }
    return done;
}

/* Sends bodies from the draft's `position` on, with its options, and moves that along. Completions
 * go to a list. It stops after a run whose credit was recalled: each of those has a completion. */
HOT PyObject *connection_put_run(Connection *connection, PyObject *args) {
    Route *route;
    Draft *options;
    PyObject *bodies, *completions;
    if (!PyArg_ParseTuple(args, "O!O!O!O!", glue.Route, &route, glue.Draft, &options, &PyList_Type,
                          &bodies, &PyList_Type, &completions))
        return NULL;
    struct draft draft = options->draft;
    uint8_t flags =
        draft.flags | IPCRT_CREDITED | (is_persistent(route, &draft) ? IPCRT_PERSISTENT : 0);
    uint64_t serials[RUN_BYTES / sizeof(struct ipcrt_send)];
    for (bool held = !draft.key; held;) {
        connection_pace_lane(connection);
        Py_ssize_t at = options->position, left = PyList_GET_SIZE(bodies) - at;
        if (at < 0 || left <= 0 || connection->closing || route->pending_sends || route->retired ||
            !ipcrt_connection_usable(&connection->core))
            break;
        Py_ssize_t count = run_append(connection, route, &draft, &PyList_GET_ITEM(bodies, at), left,
                                      flags, serials);
        if (!count)
            break;
        held = ipcrt_send_publish(&connection->core, &route->credit, flags);
        options->position += count;
        for (Py_ssize_t i = 0; (!held || needs_completion(flags)) && i < count; i++) {
            PyObject *completion = completion_for(connection, route, serials[i], flags, held);
            int added = completion ? PyList_Append(completions, completion) : -1;
            Py_XDECREF(completion);
            if (added < 0)
                return NULL;
        }
        connection_pace(connection, (size_t)count, ipcrt_shape_size(draft.message.shape));
        held &= options->position < PyList_GET_SIZE(bodies);
    }
    Py_RETURN_NONE;
}
