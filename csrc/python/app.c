/* App: the base of ipcrt.App. Its methods (send.c, recv.c, loan.c) take the usual course of a call.
 * Whatever else happens (a new route, a timeout, a refusal, a lost runtime) is finished by Python,
 * from where they left off. */
#include "glue.h"

static void app_dealloc(App *self) {
    Py_XDECREF(self->connection);
    Py_XDECREF(self->receipt_type);
    object_free(self);
}

static PyObject *app_get_connection(App *self, void *Py_UNUSED(unused)) {
    return Py_NewRef(or_none(self->connection));
}

static int app_set_connection(App *self, PyObject *value, void *Py_UNUSED(unused)) {
    if (!value || !PyObject_TypeCheck(value, glue.Connection))
        return PyErr_Format(PyExc_TypeError, "a Connection is needed"), -1;
    ((Connection *)value)->may_wait = self->may_wait;
    Py_XSETREF(self->connection, Py_NewRef(value));
    return 0;
}

#define OPTIONS                                                                                    \
    "type=None, headers=None, correlation_id=None, priority=4, ttl=None, persistent=None"
#define ALL_OPTIONS OPTIONS ", key=None, confirm=None, confirm_to=None, timeout=None"
#define SELECTORS "sender=None, type=None, id=None, correlation_id=None, any_of=None, timeout=None"

static PyMethodDef app_methods[] = {
    CALL("send", app_send,
         "send($self, to, body, *, " ALL_OPTIONS ")\n--\n\n"
         "Send a message, and return once it has a place."),
    CALL("recv", app_recv,
         "recv($self, queue=None, *, " SELECTORS ")\n--\n\nTake the next matching message."),
    CALL("recv_many", app_recv_many,
         "recv_many($self, queue=None, *, max=256, " SELECTORS ")\n--\n\n"
         "Wait for one matching message, and take those that are there."),
    CALL("_receiver", app_receiver, NULL),
    CALL("_batch_receiver", app_batch_receiver, NULL),
    CALL("request", app_request,
         "request($self, to, body, *, " OPTIONS ", timeout=None)\n--\n\n"
         "Send a request, and return its reply."),
    CALL("publish", app_publish,
         "publish($self, topic, body, *, " OPTIONS ", key=None, timeout=None)\n--\n\n"
         "Send a message to each subscriber, and return once it has a place with all of them."),
    CALL("loan", app_loan,
         "loan($self, to, nbytes, *, " ALL_OPTIONS ")\n--\n\n"
         "For a `with` block: a buffer in shared memory, which is sent when the block ends."),
    {0}};

static PyType_Spec app_spec = {
    "ipcrt._glue.App", sizeof(App), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    (PyType_Slot[]){
        {Py_tp_dealloc, app_dealloc},
        {Py_tp_methods, app_methods},
        {Py_tp_members, (PyMemberDef[]){MEMBER_AT(App, "_receipt_type", receipt_type, T_OBJECT, 0),
                                        MEMBER_AT(App, "_may_wait", may_wait, T_BOOL, 0),
                                        {0}}},
        {Py_tp_getset, (PyGetSetDef[]){{"_connection", (getter)app_get_connection,
                                        (setter)app_set_connection, NULL, NULL},
                                       {0}}},
        {0}}};
