/* Loan: a send whose body is written in place, in the arena of its route. */
#include "glue.h"

#define MIN_REMAPPED (256 << 10) /* a smaller body is quicker to copy than to remap */

typedef struct {
    PyObject_HEAD
    Endpoint *endpoint;
    Draft *draft; /* NULL once it has ended */
    PyObject *view, *receipt;
    double timeout;
    uint64_t began_ns; /* of one with a lifetime */
} Loan;

static PyObject *endpoint_loan(Endpoint *endpoint, PyObject *const *args, Py_ssize_t count,
                               PyObject *keywords) {
    struct draft draft;
    Loan *self = draft_init(&draft, LOAN, args, count, keywords)
                     ? (Loan *)glue.Loan->tp_alloc(glue.Loan, 0)
                     : NULL;
    if (!self) {
        draft_deinit(&draft);
        return NULL;
    }
    self->endpoint = (Endpoint *)Py_NewRef(endpoint);
    self->began_ns = draft.expires_ns ? monotonic_ns() : 0;
    self->timeout = draft.deadline;
    draft.deadline = deadline_after(draft.deadline);
    if (!(self->draft = (Draft *)draft_box(&draft)))
        Py_CLEAR(self);
    return OBJECT(self);
}

static void loan_dealloc(Loan *self) {
    Py_XDECREF(self->endpoint);
    Py_XDECREF(self->draft);
    Py_XDECREF(self->view);
    Py_XDECREF(self->receipt);
    object_free(self);
}

/* None if the route has no arena with room. A small body is not worth one. */
static PyObject *loan_memory(Session *session, Route *route, const struct draft *draft) {
    size_t size = ipcrt_shape_size(draft->shape);
    if (size <= IPCRT_MAX_INLINE) {
        PyObject *memory = PyByteArray_FromStringAndSize(NULL, draft->shape.body);
        if (memory)
            memset(PyByteArray_AS_STRING(memory), 0, draft->shape.body);
        return memory;
    }
    Mapping *arena = arena_is_current(session, route) ? (Mapping *)route->arena : NULL;
    if (!arena)
        Py_RETURN_NONE;
    size_t page = (size_t)getpagesize();
    bool aligned = size >= MIN_REMAPPED && arena->arena->page_size % page == 0;
    size_t offset = aligned ? ipcrt_arena_place_aligned(arena->arena, size, page)
                            : ipcrt_arena_place(arena->arena, size);
    if (offset == IPCRT_NO_PLACE)
        Py_RETURN_NONE;
    Lease *lease = lease_new(arena, arena->bytes + offset, draft->shape.body);
    if (!lease)
        ipcrt_arena_hold(arena->arena, offset, -1);
    else if (aligned)
        lease->whole_pages = ROUND_UP(size, page);
    return OBJECT(lease);
}

static bool loan_is_new(const Loan *self) {
    return (self->draft && !self->view) ||
           PyErr_Format(PyExc_ValueError, "a loan can be entered only once");
}

static PyObject *loan_open_on(Loan *self, Session *session, Route *route) {
    struct draft *draft = &self->draft->draft;
    PyObject *memory = loan_memory(session, route, draft);
    if (!is_given(memory))
        return memory;
    Py_SETREF(draft->body, memory);
    if (PyObject_GetBuffer(memory, &draft->view, PyBUF_WRITABLE) < 0)
        return NULL;
    return Py_XNewRef(self->view = PyMemoryView_FromObject(memory));
}

static PyObject *loan_open_method(Loan *self, PyObject *args) {
    Session *session;
    Route *route;
    if (!PyArg_ParseTuple(args, "O!O!", glue.Session, &session, glue.Route, &route) ||
        !loan_is_new(self))
        return NULL;
    return loan_open_on(self, session, route);
}

static PyObject *loan_enter(Loan *self, PyObject *Py_UNUSED(unused)) {
    if (!loan_is_new(self))
        return NULL;
    Session *session = (Session *)self->endpoint->connection;
    bool usable = session && ipcrt_session_usable(&session->core);
    Route *route = usable ? route_for(session, &self->draft->draft) : NULL;
    PyObject *view = route ? loan_open_on(self, session, route) : Py_NewRef(Py_None);
    Py_XDECREF(route);
    if (view == Py_None)
        Py_SETREF(view, PyObject_CallMethod(OBJECT(self->endpoint), "_finish_loan", "O", self));
    return view;
}

/* Stops writes through the view. An array that was made on it keeps it open, and its place too. */
static void loan_close_view(Loan *self) {
    static PyObject *release;
    release = release ? release : PyUnicode_InternFromString("release");
    Py_XDECREF(release ? PyObject_CallMethodNoArgs(self->view, release) : NULL);
    PyErr_Clear();
    Py_CLEAR(self->view);
}

/* An array or a slice that was made on the view may outlive it, and must not alter what is sent. */
static void loan_cut_off_writers(const struct draft *draft) {
    Lease *lease = (Lease *)draft->body;
    const Py_ssize_t drafts_references = 2; /* `body` and `view` */
    if (!Py_IS_TYPE(lease, glue.Lease) || Py_REFCNT(lease) == drafts_references)
        return;
    payload_write(lease->bytes, draft); /* the headers, while the pages are still shared */
    lease->must_copy = !lease_make_private(lease);
}

static PyObject *loan_exit(Loan *self, PyObject *const *args, Py_ssize_t count) {
    if (!self->view)
        return PyErr_Format(PyExc_ValueError, "the loan is not open");
    loan_close_view(self);
    struct draft draft = self->draft->draft;
    self->draft->draft = (struct draft){0};
    Py_CLEAR(self->draft);
    if (count && args[0] != Py_None) {
        draft_deinit(&draft);
        Py_RETURN_NONE;
    }
    if (!ipcrt_session_inherited(&((Session *)self->endpoint->connection)->core))
        loan_cut_off_writers(&draft);
    draft.deadline = self->timeout;
    draft.expires_ns += draft.expires_ns ? monotonic_ns() - self->began_ns : 0;
    self->receipt = endpoint_send_draft(self->endpoint, &draft);
    return self->receipt ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef loan_methods[] = {{"__enter__", METHOD(loan_enter), METH_NOARGS, NULL},
                                     {"__exit__", METHOD(loan_exit), METH_FASTCALL, NULL},
                                     {"_open_on", METHOD(loan_open_method), METH_VARARGS, NULL},
                                     {0}};

static PyMemberDef loan_members[] = {MEMBER(Loan, receipt, T_OBJECT, READONLY),
                                     {"_draft", T_OBJECT, offsetof(Loan, draft), READONLY, NULL},
                                     {0}};

static PyType_Spec loan_spec = {"ipcrt.Loan", sizeof(Loan), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                (PyType_Slot[]){{Py_tp_doc, "What `App.loan` returns."},
                                                {Py_tp_dealloc, loan_dealloc},
                                                {Py_tp_methods, loan_methods},
                                                {Py_tp_members, loan_members},
                                                {0}}};
