/* Loan: a send whose body is written in place, in the arena of its route. */
#include "glue.h"

#define MIN_REMAPPED (256 << 10) /* a smaller body is quicker to copy than to remap */

typedef struct {
    PyObject_HEAD
    App *app;
    Draft *draft; /* NULL once it has ended */
    PyObject *view, *receipt;
    double timeout;
    uint64_t began_ns; /* set if the message has a ttl */
} Loan;

PyObject *app_loan(App *app, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    struct draft draft;
    Loan *self = draft_init(&draft, LOAN, args, count, keywords)
                     ? (Loan *)glue.Loan->tp_alloc(glue.Loan, 0)
                     : NULL;
    if (!self) {
        draft_deinit(&draft);
        return NULL;
    }
    self->app = (App *)Py_NewRef(app);
    self->began_ns = draft.message.expires_ns ? monotonic_ns() : 0;
    self->timeout = draft.deadline;
    draft.deadline = deadline_after(draft.deadline);
    if (!(self->draft = (Draft *)draft_box(&draft)))
        Py_CLEAR(self);
    return OBJECT(self);
}

static void loan_dealloc(Loan *self) {
    Py_XDECREF(self->app);
    Py_XDECREF(self->draft);
    Py_XDECREF(self->view);
    Py_XDECREF(self->receipt);
    object_free(self);
}

/* None if the route has no arena with room. A small body is not worth one. */
static PyObject *loan_memory(Connection *connection, Route *route, const struct draft *draft) {
    size_t size = ipcrt_shape_size(draft->message.shape);
    if (size <= IPCRT_MAX_INLINE) {
        PyObject *memory = PyByteArray_FromStringAndSize(NULL, draft->message.shape.body);
        if (memory)
            memset(PyByteArray_AS_STRING(memory), 0, draft->message.shape.body);
        return memory;
    }
    Mapping *arena = arena_is_current(connection, route) ? (Mapping *)route->arena : NULL;
    if (!arena)
        Py_RETURN_NONE;
    size_t page = (size_t)getpagesize();
    bool aligned = size >= MIN_REMAPPED && arena->arena->page_size % page == 0;
    size_t offset = aligned ? ipcrt_arena_place_aligned(arena->arena, size, page)
                            : ipcrt_arena_place(arena->arena, size);
    if (offset == IPCRT_NO_PLACE)
        Py_RETURN_NONE;
    Lease *lease = lease_new(arena, arena->bytes + offset, draft->message.shape.body);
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

static PyObject *loan_open_on(Loan *self, Connection *connection, Route *route) {
    struct draft *draft = &self->draft->draft;
    PyObject *memory = loan_memory(connection, route, draft);
    if (!is_given(memory))
        return memory;
    Py_SETREF(draft->body, memory);
    if (PyObject_GetBuffer(memory, &draft->view, PyBUF_WRITABLE) < 0)
        return NULL;
    draft->message.body = draft->view.buf;
    return Py_XNewRef(self->view = PyMemoryView_FromObject(memory));
}

static PyObject *loan_open_method(Loan *self, PyObject *args) {
    Connection *connection;
    Route *route;
    if (!PyArg_ParseTuple(args, "O!O!", glue.Connection, &connection, glue.Route, &route) ||
        !loan_is_new(self))
        return NULL;
    return loan_open_on(self, connection, route);
}

static PyObject *loan_enter(Loan *self, PyObject *Py_UNUSED(unused)) {
    if (!loan_is_new(self))
        return NULL;
    Connection *connection = (Connection *)self->app->connection;
    bool usable = connection && ipcrt_connection_usable(&connection->core);
    Route *route = usable ? route_for(connection, &self->draft->draft) : NULL;
    PyObject *view = route ? loan_open_on(self, connection, route) : Py_NewRef(Py_None);
    Py_XDECREF(route);
    if (view == Py_None)
        Py_SETREF(view, PyObject_CallMethod(OBJECT(self->app), "_finish_loan", "O", self));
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
    ipcrt_payload_write(lease->bytes,
                        &draft->message); /* the headers, while the pages are still shared */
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
    if (!ipcrt_connection_inherited(&((Connection *)self->app->connection)->core))
        loan_cut_off_writers(&draft);
    draft.deadline = self->timeout;
    draft.message.expires_ns += draft.message.expires_ns ? monotonic_ns() - self->began_ns : 0;
    self->receipt = app_send_draft(self->app, &draft);
    return self->receipt ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef loan_methods[] = {{"__enter__", METHOD(loan_enter), METH_NOARGS, NULL},
                                     {"__exit__", METHOD(loan_exit), METH_FASTCALL, NULL},
                                     {"_open_on", METHOD(loan_open_method), METH_VARARGS, NULL},
                                     {0}};

static PyMemberDef loan_members[] = {MEMBER(Loan, receipt, T_OBJECT, READONLY),
                                     MEMBER_AT(Loan, "_draft", draft, T_OBJECT, READONLY),
                                     {0}};

static PyType_Spec loan_spec = {"ipcrt.Loan", sizeof(Loan), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                (PyType_Slot[]){{Py_tp_doc, "What `App.loan` returns."},
                                                {Py_tp_dealloc, loan_dealloc},
                                                {Py_tp_methods, loan_methods},
                                                {Py_tp_members, loan_members},
                                                {0}}};
