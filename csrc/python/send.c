/* The usual course of `send`, `publish`, `request` and `reply`. */
#include "glue.h"

inline Route *route_for(Session *session, const struct draft *draft) {
    Route *last = (Route *)session->last_route;
    if (LIKELY(last && !last->retired &&
               key_is(last->key, draft->to, draft->type, draft_variant(draft))))
        return (Route *)Py_NewRef(last);
    return look_up(session->routes, route_key(draft), &session->last_route);
}

/* Waits for room, a status and any reply. 1: the call is done. 0: Python must go on. -1: an
 * exception. */
static int send_await(Session *session, Route *route, struct draft *draft, int obstacle) {
    for (;;) {
        uint32_t seen = ipcrt_session_signal(&session->core);
        bool attention = session_pump(session);
        if (obstacle == NO_ROOM && !attention)
            obstacle = session_put(session, route, draft, false);
        Ticket *ticket = (Ticket *)draft->ticket;
        if (obstacle < 0)
            return -1;
        if (!obstacle && (!ticket || ticket->reply))
            return 1;
        if (!obstacle && ticket->status == IPCRT_DONE && draft->purpose != REQUEST)
            return 1;
        if (!obstacle && ticket->status && (ticket->status != IPCRT_DONE || ticket->outcome))
            return 0;
        if (attention || obstacle > NO_ROOM || is_past(draft->deadline))
            return 0;
        if (!session_wait(session, seen, draft->deadline))
            return -1;
    }
}

COLD static PyObject *send_in_python(Endpoint *self, Session *session, struct draft *draft,
                                     bool failed) {
    PyObject *error = failed ? take_exception() : Py_NewRef(Py_None);
    PyObject *boxed = draft_box(draft);
    PyObject *result = boxed ? PyObject_CallMethod(OBJECT(self), "_finish_send", "OOO", boxed,
                                                   session ? OBJECT(session) : Py_None, error)
                             : NULL;
    Py_XDECREF(boxed);
    Py_DECREF(error);
    return result;
}

static PyObject *send_result(Endpoint *self, Session *session, const struct draft *draft) {
    if (draft->purpose == REQUEST)
        return Py_NewRef(((Ticket *)draft->ticket)->reply);
    PyObject *type = or_none(self->receipt_type);
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, glue.Receipt))
        return PyErr_Format(PyExc_TypeError, "the endpoint has no type of receipt");
    return receipt_new((PyTypeObject *)type, OBJECT(session), draft->ticket, draft->to);
}

inline PyObject *endpoint_send_draft(Endpoint *self, struct draft *draft) {
    Session *session = (Session *)Py_XNewRef(self->connection);
    Route *route = session ? route_for(session, draft) : NULL;
    bool usual = route && !draft->key && (draft->persistent <= 0 || route->may_persist) &&
                 !(draft->flags & IPCRT_CONFIRM_CONSUMED && route->replicated);
    int obstacle = usual ? session_put(session, route, draft, false) : NO_ROUTE;
    int done = obstacle < 0 ? -1 : !obstacle && !draft->ticket;
    if (UNLIKELY(!done) && !obstacle && draft->purpose != REQUEST &&
        ((Ticket *)draft->ticket)->status == IPCRT_DONE) {
        session_pump(session); /* or the receipts of sends that never wait would pile up unread */
        done = 1;
    } else if (UNLIKELY(!done)) {
        draft->deadline = deadline_after(draft->deadline);
        if (self->may_wait && obstacle <= NO_ROOM)
            done = send_await(session, route, draft, obstacle);
    }
    PyObject *result;
    if (LIKELY(done > 0)) {
        result = LIKELY(!draft->flags) ? Py_NewRef(Py_None) : send_result(self, session, draft);
        draft_deinit(draft);
    } else {
        result = send_in_python(self, session, draft, done < 0);
    }
    Py_XDECREF(route);
    Py_XDECREF(session);
    return result;
}

#define SENDER_METHOD(name, purpose)                                                               \
    HOT static PyObject *endpoint_##name(Endpoint *self, PyObject *const *args, Py_ssize_t count,  \
                                         PyObject *keywords) {                                     \
        struct draft draft;                                                                        \
        if (LIKELY(draft_init(&draft, purpose, args, count, keywords)))                            \
            return endpoint_send_draft(self, &draft);                                              \
        draft_deinit(&draft);                                                                      \
        return NULL;                                                                               \
    }
SENDER_METHOD(send, SEND)
SENDER_METHOD(publish, PUBLISH)
SENDER_METHOD(request, REQUEST)

/* A reply goes to the address that came with the request, and has its id as correlation id. */
static bool draft_address_reply(struct draft *draft, Message *request) {
    struct ipcrt_id id = {.serial = request->serial};
    memcpy(&id.prefix, PyBytes_AS_STRING(request->origin->encoded), sizeof id.prefix);
    if (!(draft->to = message_origin_field(request, (void *)REPLY_TO_FIELD)) ||
        !(draft->correlation = PyBytes_FromStringAndSize(NULL, IPCRT_ID_DIGITS)))
        return false;
    ipcrt_id_format(id, PyBytes_AS_STRING(draft->correlation));
    draft->correlation_bytes = PyBytes_AS_STRING(draft->correlation);
    draft->shape.correlation = IPCRT_ID_DIGITS;
    draft->persistent = 0;
    return true;
}

PyObject *message_reply_now(Message *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
    struct draft draft;
    PyObject *endpoint = NULL, *result = NULL;
    if (draft_init(&draft, REPLY, args, count, keywords) && draft_address_reply(&draft, self))
        endpoint = PyObject_CallNoArgs(or_none(self->session->endpoint));
    if (endpoint && PyObject_TypeCheck(endpoint, glue.Endpoint) && is_given(draft.to)) {
        result = endpoint_send_draft((Endpoint *)endpoint, &draft);
    } else {
        draft_deinit(&draft);
        result = endpoint ? PyObject_CallMethod(OBJECT(self), "_refuse_reply", NULL) : NULL;
    }
    Py_XDECREF(endpoint);
    return result;
}

/* For asyncio it makes a coroutine, which calls `_reply_now` when it is awaited. */
PyObject *message_reply(Message *self, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    if (LIKELY(!is_given(self->session->reply_later)))
        return message_reply_now(self, args, count, keywords);
    PyObject *later = PyMethod_New(self->session->reply_later, OBJECT(self));
    PyObject *result = later ? PyObject_Vectorcall(later, args, (size_t)count, keywords) : NULL;
    Py_XDECREF(later);
    return result;
}
