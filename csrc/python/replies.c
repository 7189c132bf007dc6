/* Replies have a queue and a feed of their own, so they never wait behind data. Whoever pumps the
 * session takes them all, and gives each to the ticket of its request. */
#include "glue.h"

/* Its address holds a secret that only the readers of the request have seen. */
static bool reply_is_for(const Message *reply, const Ticket *ticket) {
    PyObject *origin = reply->origin->encoded;
    PyObject *prefix = ticket->route ? ticket->route->reply_prefix : NULL;
    return ticket->wants_receipt && prefix && PyBytes_Check(prefix) &&
           !strncmp(ipcrt_origin_field(PyBytes_AS_STRING(origin), (size_t)PyBytes_GET_SIZE(origin),
                                       IPCRT_TO_FIELD),
                    PyBytes_AS_STRING(prefix), (size_t)PyBytes_GET_SIZE(prefix));
}

static void session_hear_reply(Session *session, Message *reply) {
    PyObject *key = NULL;
    if (reply->shape.correlation == IPCRT_ID_DIGITS) {
        const char *digits = PyBytes_AS_STRING(reply->tail) + reply->shape.headers;
        key = PyLong_FromUnsignedLongLong(ipcrt_id_parse((const uint8_t *)digits).serial);
    }
    Ticket *ticket = key ? (Ticket *)PyDict_GetItem(session->tickets, key) : NULL;
    if (ticket && reply_is_for(reply, ticket)) {
        ticket->reply = Py_NewRef(reply);
        ticket->wants_receipt = false;
        session_pass_on_news(session, ticket, key);
    } else {
        session->late_replies++;
    }
    Py_XDECREF(key);
}

bool session_take_replies(Session *session) {
    Feed *feed = (Feed *)session->replies;
    PyObject *reply;
    while (is_given(reply = feed_take(session, feed, 0, NULL))) {
        session_hear_reply(session, (Message *)reply);
        Py_DECREF(reply);
    }
    Py_XDECREF(reply);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(OBJECT(session));
    return is_given(feed->missing);
}
