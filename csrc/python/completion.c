/* Completion, and applying what the dispatcher says to one. A completion stays in its connection's
 * table, under its record's serial, for as long as a status, an outcome or a reply is due.
 *
 * Replies have a queue and a feed of their own, so they never wait behind data. Whoever drains the
 * connection takes them all, and gives each to the completion of its request. */
#include "glue.h"

Completion *completion_new(Connection *connection, uint64_t serial) {
    Completion *self = (Completion *)glue.Completion->tp_alloc(glue.Completion, 0);
    PyObject *key = PyLong_FromUnsignedLongLong(serial);
    if (self && (!key || PyDict_SetItem(connection->completions, key, OBJECT(self)) < 0))
        Py_CLEAR(self);
    Py_XDECREF(key);
    if (self)
        self->serial = serial;
    return self;
}

static void completion_dealloc(Completion *self) {
    Py_XDECREF(self->route);
    Py_XDECREF(self->waiter);
    Py_XDECREF(self->reply);
    Py_XDECREF(self->acks);
    object_free(self);
}

static PyMemberDef completion_members[] = {MEMBER(Completion, serial, T_ULONGLONG, READONLY),
                                           MEMBER(Completion, status, T_USHORT, READONLY),
                                           MEMBER(Completion, detail, T_UINT, READONLY),
                                           MEMBER(Completion, outcome, T_USHORT, READONLY),
                                           MEMBER(Completion, placed, T_BOOL, READONLY),
                                           MEMBER(Completion, at_risk, T_BOOL, READONLY),
                                           MEMBER(Completion, route, T_OBJECT, READONLY),
                                           MEMBER(Completion, reply, T_OBJECT, READONLY),
                                           MEMBER(Completion, wants_receipt, T_BOOL, 0),
                                           MEMBER(Completion, waiter, T_OBJECT, 0),
                                           {0}};

static PyType_Spec completion_spec = {
    "ipcrt._glue.Completion", sizeof(Completion), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, completion_dealloc}, {Py_tp_members, completion_members}, {0}}};

static void completion_apply(Connection *connection, Completion *completion,
                             const struct ipcrt_event *event) {
    if (event->kind == IPCRT_RECEIPT) {
        completion->outcome = completion->outcome ? completion->outcome : event->code;
        return;
    }
    if (completion->status)
        return;
    completion->placed |= event->code == IPCRT_PLACED || event->code == IPCRT_DONE;
    completion->status = event->code == IPCRT_PLACED ? IPCRT_PENDING : event->code;
    completion->detail = event->detail;
    if (completion->acks && completion->status > IPCRT_DONE)
        acks_set_ack_state(completion->acks, UNACKED);
    if (completion->is_pending_send) {
        completion->is_pending_send = false;
        completion->route->pending_sends--;
        connection->pending_sends--;
    }
    if (completion->at_risk && completion->status == IPCRT_DONE)
        connection->core.at_risk_until =
            MAX(connection->core.at_risk_until, completion->serial + 1);
}

/* After any change to the completion, which this may free. */
static void connection_notify(Connection *self, Completion *completion, PyObject *key) {
    if (is_given(completion->waiter))
        PyList_Append(self->to_wake, completion->waiter);
    bool receipt_due =
        completion->wants_receipt && !completion->outcome && completion->status == IPCRT_DONE;
    if (completion->status && !receipt_due)
        PyDict_DelItem(self->completions, key);
}

void connection_apply_event(Connection *self, const struct ipcrt_event *event) {
    PyObject *key = PyLong_FromUnsignedLongLong(event->serial);
    Completion *completion = key ? (Completion *)PyDict_GetItem(self->completions, key) : NULL;
    if (completion) {
        completion_apply(self, completion, event);
        connection_notify(self, completion, key);
    }
    Py_XDECREF(key);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(OBJECT(self));
}

/* A reply's address holds a secret that only the readers of the request have seen. */
static bool reply_is_for(const Message *reply, const Completion *completion) {
    PyObject *origin = reply->origin->encoded;
    PyObject *prefix = completion->route ? completion->route->reply_prefix : NULL;
    return completion->wants_receipt && prefix && PyBytes_Check(prefix) &&
           !strncmp(ipcrt_origin_field(PyBytes_AS_STRING(origin), (size_t)PyBytes_GET_SIZE(origin),
                                       IPCRT_TO_FIELD),
                    PyBytes_AS_STRING(prefix), (size_t)PyBytes_GET_SIZE(prefix));
}

static void connection_apply_reply(Connection *connection, Message *reply) {
    PyObject *key = NULL;
    if (reply->shape.correlation == IPCRT_ID_DIGITS) {
        const char *digits = PyBytes_AS_STRING(reply->tail) + reply->shape.headers;
        key = PyLong_FromUnsignedLongLong(ipcrt_id_parse((const uint8_t *)digits).serial);
    }
    Completion *completion =
        key ? (Completion *)PyDict_GetItem(connection->completions, key) : NULL;
    if (completion && reply_is_for(reply, completion)) {
        completion->reply = Py_NewRef(reply);
        completion->wants_receipt = false;
        connection_notify(connection, completion, key);
    } else {
        connection->late_replies++;
    }
    Py_XDECREF(key);
}

/* Returns whether Python must fetch a reply's payload. */
bool connection_take_replies(Connection *connection) {
    Feed *feed = (Feed *)connection->replies;
    PyObject *reply;
    while (is_given(reply = feed_take(connection, feed, 0, NULL))) {
        connection_apply_reply(connection, (Message *)reply);
        Py_DECREF(reply);
    }
    Py_XDECREF(reply);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(OBJECT(connection));
    return is_given(feed->missing);
}
