/* The usual course of `send`, `publish`, `request` and `reply`: the route is open and nothing is
 * refused. ipcrt/_client/messaging/sending.py takes over the draft in any other case. */
#include "glue.h"

inline Route *route_for(Connection *connection, const struct draft *draft) {
    Route *last = (Route *)connection->last_route;
    if (LIKELY(last && !last->retired &&
               key_is(last->key, draft->to, draft->type, draft_variant(draft))))
        return (Route *)Py_NewRef(last);
    return look_up(connection->routes, route_key(draft), &connection->last_route);
}

/* Waits for room, a status and any reply. 1: the call is done. 0: Python must go on. -1: an
 * exception. */
static int send_await(Connection *connection, Route *route, struct draft *draft, int obstacle) {
    for (;;) {
        uint32_t seen = ipcrt_connection_signal(&connection->core);
        bool attention = connection_drain(connection);
        if (obstacle == NO_ROOM && !attention)
            obstacle = connection_put(connection, route, draft, false);
        Completion *completion = (Completion *)draft->completion;
        if (obstacle < 0)
            return -1;
        if (!obstacle && (!completion || completion->reply))
            return 1;
        if (!obstacle && completion->status == IPCRT_DONE && draft->purpose != REQUEST)
            return 1;
        if (!obstacle && completion->status &&
            (completion->status != IPCRT_DONE || completion->outcome))
            return 0;
        if (attention || obstacle > NO_ROOM || is_past(draft->deadline))
            return 0;
        if (!connection_wait(connection, seen, draft->deadline))
            return -1;
    }
}

COLD static PyObject *send_in_python(App *self, Connection *connection, struct draft *draft,
                                     bool failed) {
    PyObject *error = failed ? take_exception() : Py_NewRef(Py_None);
    PyObject *boxed = draft_box(draft);
    PyObject *result = boxed ? PyObject_CallMethod(OBJECT(self), "_finish_send", "OOO", boxed,
                                                   connection ? OBJECT(connection) : Py_None, error)
                             : NULL;
    Py_XDECREF(boxed);
    Py_DECREF(error);
    return result;
}

static PyObject *send_result(App *self, Connection *connection, const struct draft *draft) {
    if (draft->purpose == REQUEST)
        return Py_NewRef(((Completion *)draft->completion)->reply);
    PyObject *type = or_none(self->receipt_type);
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, glue.Receipt))
        return PyErr_Format(PyExc_TypeError, "the app has no type of receipt");
    return receipt_new((PyTypeObject *)type, OBJECT(connection), draft->completion, draft->to);
}

/* Takes the draft over. */
inline PyObject *app_send_draft(App *self, struct draft *draft) {
    Connection *connection = (Connection *)Py_XNewRef(self->connection);
    Route *route = connection ? route_for(connection, draft) : NULL;
    bool usual = route && !draft->key && (draft->message.persistent <= 0 || route->may_persist) &&
                 !(draft->flags & IPCRT_CONFIRM_CONSUMED && route->replicated);
    int obstacle = usual ? connection_put(connection, route, draft, false) : NO_ROUTE;
    int done = obstacle < 0 ? -1 : !obstacle && !draft->completion;
    if (UNLIKELY(!done) && !obstacle && draft->purpose != REQUEST &&
        ((Completion *)draft->completion)->status == IPCRT_DONE) {
        connection_drain(
            connection); /* or the receipts of sends that never wait would pile up unread */
        done = 1;
    } else if (UNLIKELY(!done)) {
        draft->deadline = deadline_after(draft->deadline);
        if (self->may_wait && obstacle <= NO_ROOM)
            done = send_await(connection, route, draft, obstacle);
    }
    PyObject *result;
    if (LIKELY(done > 0)) {
        result = LIKELY(!draft->flags) ? Py_NewRef(Py_None) : send_result(self, connection, draft);
        draft_deinit(draft);
    } else {
        result = send_in_python(self, connection, draft, done < 0);
    }
    Py_XDECREF(route);
    Py_XDECREF(connection);
    return result;
}

#define SENDER_METHOD(name, purpose)                                                               \
    HOT PyObject *app_##name(App *self, PyObject *const *args, Py_ssize_t count,                   \
                             PyObject *keywords) {                                                 \
        struct draft draft;                                                                        \
        if (LIKELY(draft_init(&draft, purpose, args, count, keywords)))                            \
            return app_send_draft(self, &draft);                                                   \
        draft_deinit(&draft);                                                                      \
        return NULL;                                                                               \
    }
SENDER_METHOD(send, SEND)
SENDER_METHOD(publish, PUBLISH)
SENDER_METHOD(request, REQUEST)

/* A reply goes to the address that came with the request, and has its id as correlation id. */
static bool draft_address_reply(struct draft *draft, Message *request) {
    if (!(draft->to = message_origin_field(request, (void *)IPCRT_REPLY_TO_FIELD)) ||
        !(draft->correlation = PyBytes_FromStringAndSize(NULL, IPCRT_ID_DIGITS)))
        return false;
    ipcrt_id_format(message_identity(request), PyBytes_AS_STRING(draft->correlation));
    draft->message.correlation = PyBytes_AS_STRING(draft->correlation);
    draft->message.shape.correlation = IPCRT_ID_DIGITS;
    draft->message.persistent = 0;
    return true;
}

PyObject *message_reply_now(Message *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
    struct draft draft;
    PyObject *app = NULL, *result = NULL;
    if (draft_init(&draft, REPLY, args, count, keywords) && draft_address_reply(&draft, self))
        app = PyObject_CallNoArgs(or_none(self->connection->app));
    if (app && PyObject_TypeCheck(app, glue.App) && is_given(draft.to)) {
        result = app_send_draft((App *)app, &draft);
    } else {
        draft_deinit(&draft);
        result = app ? PyObject_CallOneArg(glue.refuse_reply, OBJECT(self)) : NULL;
    }
    Py_XDECREF(app);
    return result;
}

/* For asyncio it makes a coroutine, which calls `_reply_now` when it is awaited. */
PyObject *message_reply(Message *self, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    if (LIKELY(!is_given(self->connection->reply_later)))
        return message_reply_now(self, args, count, keywords);
    return call_as_method(self->connection->reply_later, self, args, count, keywords);
}
