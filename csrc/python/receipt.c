/* Receipt: the base of what a send returns when it is asked to confirm. */
#include "glue.h"

typedef struct {
    PyObject_HEAD
    PyObject *connection, *ticket, *to;
} Receipt;

PyObject *receipt_new(PyTypeObject *type, PyObject *connection, PyObject *ticket, PyObject *to) {
    Receipt *self = (Receipt *)type->tp_alloc(type, 0);
    if (self) {
        self->connection = Py_NewRef(connection);
        self->ticket = Py_NewRef(ticket);
        self->to = Py_NewRef(to);
    }
    return OBJECT(self);
}

static PyObject *receipt_call(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *connection, *ticket, *to;
    return PyArg_ParseTuple(args, "OOO", &connection, &ticket, &to)
               ? receipt_new(type, connection, ticket, to)
               : NULL;
}

static void receipt_dealloc(Receipt *self) {
    Py_DECREF(self->connection);
    Py_DECREF(self->ticket);
    Py_DECREF(self->to);
    object_free(self);
}

#define RECEIPT_MEMBER(field) {"_" #field, T_OBJECT_EX, offsetof(Receipt, field), READONLY, NULL}

static PyMemberDef receipt_members[] = {
    RECEIPT_MEMBER(connection), RECEIPT_MEMBER(ticket), RECEIPT_MEMBER(to), {0}};

static PyType_Spec receipt_spec = {"ipcrt._glue.Receipt", sizeof(Receipt), 0,
                                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                   (PyType_Slot[]){{Py_tp_new, receipt_call},
                                                   {Py_tp_dealloc, receipt_dealloc},
                                                   {Py_tp_members, receipt_members},
                                                   {0}}};
