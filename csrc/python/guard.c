/* Guard: a `with` block that none of the program's own code can break into.
 *
 * Python runs such code between any two statements: signal handlers, the finalizers of a garbage
 * collection, and a debugger's trace function. Each may raise, or call ipcrt again. A guard puts
 * all three off until the block ends, so that changes of several steps are whole. It costs some
 * microseconds, and the block must not wait. Given a type of lock, it keeps other threads out too.
 *
 * Handlers are replaced in Python's table. Masking would send a signal to another thread, and
 * replacing the kernel's action would miss `_thread.interrupt_main`. */
#include <signal.h>

#include "glue.h"

typedef struct {
    PyObject_HEAD
    PyObject *lock_type, *lock;
    uint64_t generation; /* of the process that made `lock` */
} Guard;

static struct {
    PyObject *get, *set;    /* of the module _signal */
    uint64_t replaced, due; /* a bit for each signal */
    unsigned long thread;   /* the one whose guard defers them, or 0 */
} handlers;

static struct {
    unsigned guards; /* threads that are in one */
    bool was_enabled;
    uint64_t generation;
} collector;

static _Thread_local unsigned guard_depth;

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number) - 1))
#define LAST_SIGNAL 64

/* Takes over `error`, and returns whether there was none. */
static bool raise_if_any(PyObject *error) {
    if (error)
        PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return !error;
}

/* Stands in for `handler`. */
static PyObject *handler_defer(PyObject *handler, PyObject *args) {
    int number;
    PyObject *frame;
    if (!handlers.thread)
        return PyObject_Call(handler, args, NULL);
    if (!PyArg_ParseTuple(args, "iO", &number, &frame))
        return NULL;
    handlers.due |= SIGNAL_BIT(number);
    Py_RETURN_NONE;
}

static PyMethodDef handler_deferring = {"deferring_handler", handler_defer, METH_VARARGS, NULL};

static bool is_deferring(PyObject *handler) {
    return PyCFunction_Check(handler) && PyCFunction_GET_FUNCTION(handler) == handler_defer;
}

static PyObject *handler_of(int number) {
    PyObject *key = PyLong_FromLong(number);
    PyObject *handler = key ? PyObject_CallOneArg(handlers.get, key) : NULL;
    Py_XDECREF(key);
    return handler;
}

/* Leaves the kernel's action alone, which may be a C library's or have SA_RESTART. Setting runs
 * the handlers of pending signals; if one of them sets this handler, its choice stands. */
static bool handler_replace(int number, PyObject *old, PyObject *new) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    PyObject *found = PyObject_CallFunction(handlers.set, "iO", number, new);
    if (found == old)
        sigaction(number, &action, NULL);
    else if (found)
        Py_SETREF(found, PyObject_CallFunction(handlers.set, "iO", number, found));
    Py_XDECREF(found);
    return found;
}

/* Python checks the thread before it refuses the handler, and has no other way to ask. */
static bool is_main_thread(void) {
    Py_XDECREF(PyObject_CallFunction(handlers.set, "iO", SIGINT, Py_None));
    bool is_main = PyErr_ExceptionMatches(PyExc_TypeError);
    PyErr_Clear();
    return is_main;
}

/* 1 if it replaced the handler, 0 if there was no need, -1 with an exception. */
static int handler_wrap(int number) {
    PyObject *handler = handler_of(number);
    int wrapped = handler ? PyCallable_Check(handler) && !is_deferring(handler) : -1;
    if (wrapped > 0) {
        PyObject *deferring = PyCFunction_New(&handler_deferring, handler);
        wrapped = deferring && handler_replace(number, handler, deferring) ? 1 : -1;
        handlers.replaced |= SIGNAL_BIT(number);
        Py_XDECREF(deferring);
    }
    Py_XDECREF(handler);
    return wrapped;
}

static bool handler_unwrap(int number) {
    PyObject *handler = handler_of(number);
    bool done = handler && (!is_deferring(handler) ||
                            handler_replace(number, handler, PyCFunction_GET_SELF(handler)));
    Py_XDECREF(handler);
    return done;
}

static bool handler_run(int number) {
    PyObject *handler = handler_of(number), *frame = or_none(OBJECT(PyEval_GetFrame()));
    if (handler && PyCallable_Check(handler))
        Py_SETREF(handler, PyObject_CallFunction(handler, "iO", number, frame));
    Py_XDECREF(handler);
    return handler;
}

/* Puts the handlers back, and runs those that are due. Of their exceptions, the last is raised. */
static bool handlers_resume(PyObject *error) {
    handlers.thread = 0;
    while (handlers.replaced || handlers.due) {
        bool unwrapping = handlers.replaced;
        uint64_t *left = unwrapping ? &handlers.replaced : &handlers.due;
        int number = __builtin_ctzll(*left) + 1;
        *left &= ~SIGNAL_BIT(number);
        if (unwrapping ? handler_unwrap(number) : handler_run(number))
            continue;
        PyObject *earlier = error;
        error = take_exception();
        if (earlier && earlier != error)
            PyException_SetContext(error, earlier);
        else
            Py_XDECREF(earlier);
        if (unwrapping && !PyErr_GivenExceptionMatches(error, PyExc_MemoryError))
            handlers.replaced |= SIGNAL_BIT(number);
    }
    return raise_if_any(error);
}

/* A handler that runs meanwhile may undo part of this, so it goes on until a pass finds nothing. */
static bool handlers_defer(void) {
    for (int wrapped = 1; wrapped;) {
        wrapped = 0;
        for (int number = 1; number <= LAST_SIGNAL; number++) {
            int outcome = handler_wrap(number);
            if (outcome < 0)
                return handlers_resume(take_exception());
            wrapped += outcome;
        }
    }
    handlers.thread = PyThread_get_thread_ident();
    return true;
}

/* In the child of a fork, the guards of other threads will never end. */
static void collector_notice_fork(void) {
    if (collector.generation == ipcrt_process_generation())
        return;
    collector.generation = ipcrt_process_generation();
    if (collector.guards && !guard_depth && collector.was_enabled)
        PyGC_Enable();
    collector.guards = guard_depth > 0;
}

static bool guard_begin(void) {
    collector_notice_fork();
    if (!guard_depth) {
        if (is_main_thread() && !handlers_defer())
            return false;
        if (!collector.guards++)
            collector.was_enabled = PyGC_Disable();
    }
    guard_depth++;
    PyThreadState_EnterTracing(PyThreadState_Get());
    return true;
}

static bool guard_end(PyObject *error) {
    PyThreadState_LeaveTracing(PyThreadState_Get());
    if (!--guard_depth) {
        if (!--collector.guards && collector.was_enabled)
            PyGC_Enable();
        if (handlers.thread == PyThread_get_thread_ident())
            return handlers_resume(error);
    }
    return raise_if_any(error);
}

/* Gives a forked child back what another thread's guard had put off. */
static PyObject *guards_after_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    collector_notice_fork();
    if (!guard_depth) {
        handlers.due = 0;
        if (!handlers_resume(NULL))
            return NULL;
    }
    Py_RETURN_NONE;
}

static bool guards_init(void) {
    PyObject *module = PyImport_ImportModule("_signal");
    bool found = module && (handlers.get = PyObject_GetAttrString(module, "getsignal")) &&
                 (handlers.set = PyObject_GetAttrString(module, "signal"));
    Py_XDECREF(module);
    return found;
}

static PyObject *guard_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *lock_type = NULL;
    Guard *self =
        PyArg_ParseTuple(args, "|O", &lock_type) ? (Guard *)type->tp_alloc(type, 0) : NULL;
    if (self)
        self->lock_type = Py_XNewRef(lock_type);
    return OBJECT(self);
}

static void guard_dealloc(Guard *self) {
    Py_XDECREF(self->lock_type);
    Py_XDECREF(self->lock);
    object_free(self);
}

/* A forked child makes its own lock, since another thread may have held the parent's. */
static PyObject *guard_lock(Guard *self) {
    if (self->generation != ipcrt_process_generation()) {
        PyObject *lock = PyObject_CallNoArgs(self->lock_type);
        if (!lock)
            return NULL;
        if (self->generation == ipcrt_process_generation()) /* another thread was quicker */
            Py_DECREF(lock);
        else
            Py_XSETREF(self->lock, lock);
        self->generation = ipcrt_process_generation();
    }
    return PyObject_CallMethod(self->lock, "acquire", NULL);
}

static PyObject *guard_enter(Guard *self, PyObject *Py_UNUSED(unused)) {
    if (!guard_begin())
        return NULL;
    PyObject *acquired = self->lock_type ? guard_lock(self) : Py_NewRef(Py_True);
    if (!acquired)
        guard_end(take_exception());
    return acquired;
}

static PyObject *guard_exit(Guard *self, PyObject *Py_UNUSED(exception)) {
    if (!guard_depth)
        return PyErr_Format(PyExc_RuntimeError, "the guard has not been entered");
    PyObject *released =
        self->lock ? PyObject_CallMethod(self->lock, "release", NULL) : Py_NewRef(Py_None);
    Py_XDECREF(released);
    return guard_end(released ? NULL : take_exception()) ? Py_NewRef(Py_None) : NULL;
}

static PyType_Spec guard_spec = {
    "ipcrt._glue.Guard", sizeof(Guard), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, guard_new},
        {Py_tp_dealloc, guard_dealloc},
        {Py_tp_methods, (PyMethodDef[]){{"__enter__", METHOD(guard_enter), METH_NOARGS, NULL},
                                        {"__exit__", METHOD(guard_exit), METH_VARARGS, NULL},
                                        {0}}},
        {0}}};
