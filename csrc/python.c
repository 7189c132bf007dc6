/* The module ipcrt._glue, as one translation unit with the client core so that the per-message path
 * inlines. It shares a file with the cffi module. */
#include "python/glue.h"

#include <pthread.h>

#include "client.c"

#include "python/ack.c"
#include "python/app.c"
#include "python/arguments.c"
#include "python/completion.c"
#include "python/connection.c"
#include "python/demand.c"
#include "python/draft.c"
#include "python/feed.c"
#include "python/guard.c"
#include "python/loan.c"
#include "python/memory.c"
#include "python/message.c"
#include "python/message_type.c"
#include "python/receipt.c"
#include "python/recv.c"
#include "python/route.c"
#include "python/send.c"
#include "python/wait.c"

struct glue glue;

static PyObject *glue_configure(PyObject *Py_UNUSED(module), PyObject *hooks) {
#define TAKE_HOOK(name) (glue.name = PyMapping_GetItemString(hooks, #name)) &&
    return HOOKS(TAKE_HOOK) true ? Py_NewRef(Py_None) : NULL;
}

static PyObject *glue_deadline(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *value;
    const char *name = "timeout";
    double seconds;
    if (!PyArg_ParseTuple(args, "O|s", &value, &name) || !seconds_parse(value, name, &seconds))
        return NULL;
    return PyFloat_FromDouble(deadline_after(seconds));
}

static PyObject *glue_generation(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(ipcrt_process_generation());
}

static void count_fork(void) { glue.forks++; }

static PyMethodDef glue_functions[] = {
    {"configure", glue_configure, METH_O, NULL},
    {"deadline", glue_deadline, METH_VARARGS, NULL},
    {"draft", METHOD(draft_make), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"browsed", message_browsed, METH_VARARGS, NULL},
    {"generation", glue_generation, METH_NOARGS, NULL},
    {"after_fork", guards_after_fork, METH_NOARGS, NULL},
    {"moved", feeds_moved, METH_O, NULL},
    {0}};

static PyModuleDef glue_module = {PyModuleDef_HEAD_INIT, .m_name = "ipcrt._glue", .m_size = -1,
                                  .m_methods = glue_functions};

static bool add_type(PyObject *module, PyTypeObject **type, PyType_Spec *spec) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

#define ADD_CONSTANT(name) (PyModule_AddIntConstant(module, #name, name) == 0)

PyMODINIT_FUNC PyInit__glue(void) {
    if (!ipcrt_process_page)
        return PyErr_Format(PyExc_ImportError, "ipcrt needs a kernel that allows MADV_WIPEONFORK");
    PyObject *module = PyModule_Create(&glue_module);
    pthread_atfork(count_fork, NULL, NULL);
    if (module &&
        !(guards_init() && add_type(module, &glue.Demand, &demand_spec) &&
          add_type(module, &glue.Receiver, &receiver_spec) &&
          add_type(module, &glue.Mapping, &mapping_spec) &&
          add_type(module, &glue.Guard, &guard_spec) &&
          add_type(module, &glue.Lease, &lease_spec) &&
          add_type(module, &glue.Connection, &connection_spec) &&
          add_type(module, &glue.Completion, &completion_spec) &&
          add_type(module, &glue.Route, &route_spec) &&
          add_type(module, &glue.Draft, &draft_spec) &&
          add_type(module, &glue.Origin, &origin_spec) &&
          add_type(module, &glue.Feed, &feed_spec) &&
          add_type(module, &glue.Message, &message_spec) &&
          (glue.LeasedMessage = (PyTypeObject *)PyType_FromSpecWithBases(&leased_message_spec,
                                                                         OBJECT(glue.Message))) &&
          add_type(module, &glue.App, &app_spec) && add_type(module, &glue.Loan, &loan_spec) &&
          PyModule_AddStringMacro(module, ARRAY_HEADER) == 0 &&
          add_type(module, &glue.Receipt, &receipt_spec) && ADD_CONSTANT(REQUEST) &&
          ADD_CONSTANT(PUBLISH) && ADD_CONSTANT(NO_ROOM) && ADD_CONSTANT(NO_ARENA) &&
          ADD_CONSTANT(NO_ROUTE) && ADD_CONSTANT(FINAL) && ADD_CONSTANT(UNACKED) &&
          ADD_CONSTANT(ACKED) && ADD_CONSTANT(BROWSED) && ADD_CONSTANT(ACKING) &&
          ADD_CONSTANT(MAX_SHARED_ARENA) && ADD_CONSTANT(MAX_PENDING_SENDS)))
        Py_CLEAR(module);
    return module;
}
