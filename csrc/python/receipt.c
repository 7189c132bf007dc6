/* Receipt: the base of what a send returns when it is asked to confirm. */
#include "glue.h"

typedef struct {
    PyObject_HEAD
    PyObject *connection, *completion, *to;
} Receipt;

PyObject *receipt_new(PyTypeObject *type, PyObject *connection, PyObject *completion,
                      PyObject *to) {
    Receipt *self = (Receipt *)type->tp_alloc(type, 0);
    if (self) {
        self->connection = Py_NewRef(connection);
        self->completion = Py_NewRef(completion);
        self->to = Py_NewRef(to);
    }
    return OBJECT(self);
}

static PyObject *receipt_call(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *connection, *completion, *to;
    return PyArg_ParseTuple(args, "OOO", &connection, &completion, &to)
               ? receipt_new(type, connection, completion, to)
               : NULL;
}

static void receipt_dealloc(Receipt *self) {
    Py_DECREF(self->connection);
    Py_DECREF(self->completion);
    Py_DECREF(self->to);
    object_free(self);
}

#define RECEIPT_MEMBER(field) MEMBER_AT(Receipt, "_" #field, field, T_OBJECT_EX, READONLY)

static PyMemberDef receipt_members[] = {
    RECEIPT_MEMBER(connection), RECEIPT_MEMBER(completion), RECEIPT_MEMBER(to), {0}};

static PyType_Spec receipt_spec = {"ipcrt._glue.Receipt", sizeof(Receipt), 0,
                                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                   (PyType_Slot[]){{Py_tp_new, receipt_call},
                                                   {Py_tp_dealloc, receipt_dealloc},
                                                   {Py_tp_members, receipt_members},
                                                   {0}}};
