/* Session and Ticket: one connection's lanes, and the statuses and receipts that it waits for. */
#include <unistd.h>

#include "glue.h"

/* A wait this short keeps the GIL, which beside a busy thread would take 5 ms to get back. */
#define GIL_SPIN_NS (10 * MICROSECONDS)

Ticket *ticket_new(Session *session, uint64_t serial) {
    Ticket *self = (Ticket *)glue.Ticket->tp_alloc(glue.Ticket, 0);
    PyObject *key = PyLong_FromUnsignedLongLong(serial);
    if (self && (!key || PyDict_SetItem(session->tickets, key, OBJECT(self)) < 0))
        Py_CLEAR(self);
    Py_XDECREF(key);
    if (self)
        self->serial = serial;
    return self;
}

static void ticket_dealloc(Ticket *self) {
    Py_XDECREF(self->route);
    Py_XDECREF(self->waiter);
    Py_XDECREF(self->reply);
    Py_XDECREF(self->acks);
    object_free(self);
}

static PyType_Spec ticket_spec = {
    "ipcrt._glue.Ticket", sizeof(Ticket), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, ticket_dealloc},
                    {Py_tp_members, (PyMemberDef[]){MEMBER(Ticket, serial, T_ULONGLONG, READONLY),
                                                    MEMBER(Ticket, status, T_USHORT, READONLY),
                                                    MEMBER(Ticket, detail, T_UINT, READONLY),
                                                    MEMBER(Ticket, outcome, T_USHORT, READONLY),
                                                    MEMBER(Ticket, placed, T_BOOL, READONLY),
                                                    MEMBER(Ticket, at_risk, T_BOOL, READONLY),
                                                    MEMBER(Ticket, route, T_OBJECT, READONLY),
                                                    MEMBER(Ticket, reply, T_OBJECT, READONLY),
                                                    MEMBER(Ticket, wants_receipt, T_BOOL, 0),
                                                    MEMBER(Ticket, waiter, T_OBJECT, 0),
                                                    {0}}},
                    {0}}};

static void ticket_hear(Session *session, Ticket *ticket, const struct ipcrt_event *event) {
    if (event->kind == IPCRT_RECEIPT) {
        ticket->outcome = ticket->outcome ? ticket->outcome : event->code;
        return;
    }
    if (ticket->status)
        return;
    ticket->placed |= event->code == IPCRT_PLACED || event->code == IPCRT_DONE;
    ticket->status = event->code == IPCRT_PLACED ? IPCRT_PENDING : event->code;
    ticket->detail = event->detail;
    if (ticket->acks && ticket->status > IPCRT_DONE)
        ticket_unsettle(ticket);
    if (ticket->asking) {
        ticket->asking = false;
        ticket->route->asking--;
        session->asking--;
    }
    if (ticket->at_risk && ticket->status == IPCRT_DONE)
        session->core.at_risk_until = MAX(session->core.at_risk_until, ticket->serial + 1);
}

/* After any news of the ticket, which this may free. */
void session_pass_on_news(Session *self, Ticket *ticket, PyObject *key) {
    if (is_given(ticket->waiter))
        PyList_Append(self->finished, ticket->waiter);
    bool receipt_due = ticket->wants_receipt && !ticket->outcome && ticket->status == IPCRT_DONE;
    if (ticket->status && !receipt_due)
        PyDict_DelItem(self->tickets, key);
}

static void session_hear(Session *self, const struct ipcrt_event *event) {
    PyObject *key = PyLong_FromUnsignedLongLong(event->serial);
    Ticket *ticket = key ? (Ticket *)PyDict_GetItem(self->tickets, key) : NULL;
    if (ticket) {
        ticket_hear(self, ticket, event);
        session_pass_on_news(self, ticket, key);
    }
    Py_XDECREF(key);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(OBJECT(self));
}

static void session_send_releases(Session *self) {
    while (self->release_count) {
        struct ipcrt_record release = self->releases[self->release_count - 1];
        if (ipcrt_session_note(&self->core, release.kind, release.flags, release.argument, NULL,
                               0) == NEVER)
            break;
        self->release_count--;
    }
    ipcrt_session_publish(&self->core);
}

/* Runs when a lease is freed, so it can neither wait nor fail: without memory the loan stays. */
void session_release(Session *self, uint32_t loan, bool pin) {
    if (!ipcrt_session_usable(&self->core))
        return;
    void *grown = PyMem_Realloc(self->releases, (self->release_count + 1) * sizeof *self->releases);
    if (!grown)
        return;
    self->releases = grown;
    self->releases[self->release_count++] =
        ipcrt_record(IPCRT_RELEASE, pin ? IPCRT_PIN : 0, loan, 0);
    session_send_releases(self);
}

bool session_pump(Session *self) {
    if (UNLIKELY(ipcrt_session_inherited(&self->core)))
        return true;
    bool usable = ipcrt_session_usable(&self->core);
    bool must_fetch = is_given(self->replies) && session_take_replies(self);
    for (struct ipcrt_event event; ipcrt_session_next_event(&self->core, &event);)
        session_hear(self, &event);
    if (UNLIKELY(self->release_count) && usable)
        session_send_releases(self);
    return !usable || must_fetch || ACQUIRE(self->core.lanes->control_count) != self->control_seen;
}

/* The bell stays open while another thread might be polling it. */
static void session_let_go(Session *self) {
    if (LOAD(self->core.ended) && !self->sleepers && self->core.bell >= 0) {
        close(self->core.bell);
        self->core.bell = -1;
    }
}

/* Waits for the signal to change. False if a signal handler raised. */
bool session_wait(Session *self, uint32_t seen, double deadline) {
    struct ipcrt_session *core = &self->core;
    ipcrt_session_urge(core);
    uint64_t deadline_ns = seconds_to_ns(deadline), start_ns = monotonic_ns(), now_ns = start_ns;
    uint64_t until_ns = MIN(start_ns + ipcrt_patience_ns(&core->patience, now_ns), deadline_ns);
    bool changed = ipcrt_session_spin(core, &core->patience, seen, &now_ns,
                                      MIN(until_ns, start_ns + GIL_SPIN_NS));
    if (!changed && now_ns < until_ns) {
        struct ipcrt_patience patience = core->patience;
        PyThreadState *thread = PyEval_SaveThread();
        changed = ipcrt_session_spin(core, &patience, seen, &now_ns, until_ns);
        PyEval_RestoreThread(thread);
        core->patience = patience;
    }
    if (!changed) {
        if (PyErr_CheckSignals() < 0)
            return false;
        self->sleepers++;
        PyThreadState *thread = PyEval_SaveThread();
        ipcrt_session_sleep(core, seen, deadline_ns);
        now_ns = monotonic_ns();
        PyEval_RestoreThread(thread);
        self->sleepers--;
        session_let_go(self);
    }
    ipcrt_patience_learn(&core->patience, now_ns - start_ns);
    return PyErr_CheckSignals() == 0;
}

static PyObject *session_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Mapping *lanes, *alive;
    int bell;
    long long clock_offset_ns;
    if (!PyArg_ParseTuple(args, "O!O!iL", glue.Mapping, &lanes, glue.Mapping, &alive, &bell,
                          &clock_offset_ns))
        return NULL;
    if (lanes->size != sizeof(struct ipcrt_lanes))
        return PyErr_Format(PyExc_ValueError, "the lanes have the wrong size");
    Session *self = (Session *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    ipcrt_session_init(&self->core, (void *)lanes->bytes, (void *)alive->bytes, bell);
    self->lanes = (Mapping *)Py_NewRef(lanes);
    self->alive = (Mapping *)Py_NewRef(alive);
    self->clock_offset_ns = clock_offset_ns;
    if (!(self->routes = PyDict_New()) || !(self->feeds = PyDict_New()) ||
        !(self->mappings = PyDict_New()) || !(self->tickets = PyDict_New()) ||
        !(self->finished = PyList_New(0)))
        Py_CLEAR(self);
    return OBJECT(self);
}

static void session_dealloc(Session *self) {
    if (self->core.bell >= 0)
        close(self->core.bell);
    PyObject *owned[] = {OBJECT(self->lanes), OBJECT(self->alive), self->routes,
                         self->feeds,         self->mappings,      self->tickets,
                         self->finished,      self->last_route,    self->last_feed,
                         self->replies,       self->endpoint,      self->reply_later};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        Py_XDECREF(owned[i]);
    PyMem_Free(self->releases);
    object_free(self);
}

static PyObject *session_end(Session *self, PyObject *Py_UNUSED(unused)) {
    STORE(self->core.ended, 1);
    if (ipcrt_session_inherited(&self->core))
        self->sleepers = 0; /* they are the parent's threads */
    else
        shutdown(self->core.bell, SHUT_RDWR);
    session_let_go(self);
    Py_RETURN_NONE;
}

/* Publishes a record other than a send. False if there is no room. */
static PyObject *session_post(Session *self, PyObject *args) {
    unsigned char kind, flags;
    unsigned argument;
    const char *payload = NULL;
    Py_ssize_t size = 0;
    int with_ticket = 0;
    if (!PyArg_ParseTuple(args, "bbI|y#p", &kind, &flags, &argument, &payload, &size, &with_ticket))
        return NULL;
    if (size > IPCRT_MAX_SELECTOR)
        return PyErr_Format(PyExc_ValueError, "the record is too long");
    uint64_t head = self->core.out.head;
    uint64_t serial =
        ipcrt_session_usable(&self->core)
            ? ipcrt_session_note(&self->core, kind, flags, argument, payload, (size_t)size)
            : NEVER;
    if (serial == NEVER)
        Py_RETURN_FALSE;
    PyObject *result = with_ticket ? OBJECT(ticket_new(self, serial)) : Py_NewRef(Py_True);
    if (with_ticket)
        self->core.urgent_until = self->core.out.head;
    self->stagings += kind == IPCRT_UNSTAGE;
    if (result)
        ipcrt_session_publish(&self->core);
    else
        self->core.out.head = head;
    return result;
}

static PyObject *session_put_method(Session *self, PyObject *args) {
    Route *route;
    Draft *draft;
    int staged = 0;
    if (!PyArg_ParseTuple(args, "O!O!|p", glue.Route, &route, glue.Draft, &draft, &staged))
        return NULL;
    int obstacle = session_put(self, route, &draft->draft, staged);
    return obstacle < 0 ? NULL : PyLong_FromLong(obstacle);
}

static PyObject *session_take_method(Session *self, PyObject *args) {
    Feed *feed;
    Py_ssize_t most;
    return PyArg_ParseTuple(args, "O!n", glue.Feed, &feed, &most)
               ? feed_take(self, feed, most, NULL)
               : NULL;
}

static PyObject *session_has_offer(Session *self, PyObject *args) {
    Feed *feed;
    return PyArg_ParseTuple(args, "O!", glue.Feed, &feed) ? feed_has_offer(self, feed) : NULL;
}

static PyObject *session_wait_method(Session *self, PyObject *args) {
    unsigned seen;
    double deadline;
    if (!PyArg_ParseTuple(args, "Id", &seen, &deadline) || !session_wait(self, seen, deadline))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *session_pump_method(Session *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(session_pump(self));
}

static PyObject *session_arm(Session *self, PyObject *seen) {
    return PyBool_FromLong(
        ipcrt_session_arm(&self->core, (uint32_t)PyLong_AsUnsignedLongMask(seen)));
}

static PyObject *session_woken(Session *self, PyObject *Py_UNUSED(unused)) {
    ipcrt_session_woken(&self->core);
    Py_RETURN_NONE;
}

/* An event loop that watches the bell counts as a sleeper, for as long as it does. */
static PyObject *session_hold_bell(Session *self, PyObject *hold) {
    if (!ipcrt_session_inherited(&self->core))
        self->sleepers += hold == Py_True ? 1u : -1u;
    session_let_go(self);
    Py_RETURN_NONE;
}

static PyObject *session_urge(Session *self, PyObject *Py_UNUSED(unused)) {
    ipcrt_session_urge(&self->core);
    Py_RETURN_NONE;
}

/* Lets the dispatcher or a peer have the core. False while that loses it for whole time slices. */
static PyObject *session_give_way_method(Session *self, PyObject *Py_UNUSED(unused)) {
    uint64_t now_ns = monotonic_ns();
    if (now_ns < self->core.patience.crowded_until_ns)
        Py_RETURN_FALSE;
    ipcrt_session_urge(&self->core);
    ipcrt_patience_yield(&self->core.patience, now_ns);
    Py_RETURN_TRUE;
}

static PyObject *session_should_pause(Session *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(ipcrt_session_pause_ns(&self->core) != 0);
}

static PyObject *session_inherited(Session *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(ipcrt_session_inherited(&self->core));
}

static PyObject *session_control_count(Session *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(ACQUIRE(self->core.lanes->control_count));
}

static PyObject *session_signal(Session *self, void *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(ipcrt_session_signal(&self->core));
}

static PyObject *session_usable(Session *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(ipcrt_session_usable(&self->core));
}

static PyObject *session_at_risk(Session *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(ipcrt_session_at_risk(&self->core));
}

static PyMethodDef session_methods[] = {
    {"end", METHOD(session_end), METH_NOARGS, NULL},
    {"commit", METHOD(session_commit), METH_VARARGS, NULL},
    {"has_offer", METHOD(session_has_offer), METH_VARARGS, NULL},
    {"should_pause", METHOD(session_should_pause), METH_NOARGS, NULL},
    {"post", METHOD(session_post), METH_VARARGS, NULL},
    {"put", METHOD(session_put_method), METH_VARARGS, NULL},
    {"put_run", METHOD(session_put_run), METH_VARARGS, NULL},
    {"take", METHOD(session_take_method), METH_VARARGS, NULL},
    {"wait", METHOD(session_wait_method), METH_VARARGS, NULL},
    {"pump", METHOD(session_pump_method), METH_NOARGS, NULL},
    {"give_way", METHOD(session_give_way_method), METH_NOARGS, NULL},
    {"urge", METHOD(session_urge), METH_NOARGS, NULL},
    {"hold_bell", METHOD(session_hold_bell), METH_O, NULL},
    {"arm", METHOD(session_arm), METH_O, NULL},
    {"woken", METHOD(session_woken), METH_NOARGS, NULL},
    {0}};

static PyMemberDef session_members[] = {
    MEMBER(Session, routes, T_OBJECT, READONLY),
    MEMBER(Session, feeds, T_OBJECT, READONLY),
    MEMBER(Session, mappings, T_OBJECT, READONLY),
    MEMBER(Session, tickets, T_OBJECT, READONLY),
    MEMBER(Session, finished, T_OBJECT, READONLY),
    MEMBER(Session, replies, T_OBJECT, 0),
    MEMBER(Session, endpoint, T_OBJECT, 0),
    MEMBER(Session, reply_later, T_OBJECT, 0),
    MEMBER(Session, late_replies, T_LONG, 0),
    MEMBER(Session, unacked, T_LONG, READONLY),
    MEMBER(Session, settled, T_LONG, 0),
    MEMBER(Session, unacked_mark, T_LONG, 0),
    MEMBER(Session, asking, T_UINT, READONLY),
    MEMBER(Session, control_seen, T_UINT, 0),
    MEMBER(Session, closing, T_BOOL, 0),
    MEMBER(Session, stagings, T_ULONG, READONLY),
    {"bell", T_INT, offsetof(Session, core.bell), READONLY, NULL},
    {0}};

static PyGetSetDef session_getters[] = {
    {"signal", (getter)session_signal, NULL, NULL, NULL},
    {"control_count", (getter)session_control_count, NULL, NULL, NULL},
    {"inherited", (getter)session_inherited, NULL, NULL, NULL},
    {"usable", (getter)session_usable, NULL, NULL, NULL},
    {"at_risk", (getter)session_at_risk, NULL, NULL, NULL},
    {0}};

static PyType_Spec session_spec = {"ipcrt._glue.Session", sizeof(Session), 0,
                                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                   (PyType_Slot[]){{Py_tp_new, session_new},
                                                   {Py_tp_dealloc, session_dealloc},
                                                   {Py_tp_methods, session_methods},
                                                   {Py_tp_members, session_members},
                                                   {Py_tp_getset, session_getters},
                                                   {0}}};
