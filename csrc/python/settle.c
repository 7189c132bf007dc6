/* Acks, nacks and commits. A message's `settlement` changes in the same call that writes the
 * record or hears it refused, so that it is right wherever Python is interrupted. The dispatcher
 * disconnects an app that settles a message twice. */
#include "glue.h"

inline void message_set_settlement(Message *message, enum settlement settlement) {
    message->session->unacked += (settlement == UNSETTLED) - (message->settlement == UNSETTLED);
    message->settlement = (unsigned char)settlement;
}

static PyObject *message_get_settlement(Message *self, void *Py_UNUSED(unused)) {
    return PyLong_FromLong(self->settlement);
}

static int message_assign_settlement(Message *self, PyObject *value, void *Py_UNUSED(unused)) {
    unsigned char settlement;
    if (!PyArg_Parse(or_none(value), "b", &settlement))
        return -1;
    message_set_settlement(self, settlement);
    return 0;
}

/* False if there is no room, or no connection. */
inline bool message_post_settlement(Message *message, uint8_t kind, uint8_t flags,
                                    const void *payload, size_t size) {
    struct ipcrt_session *core = &message->session->core;
    if (UNLIKELY(!ipcrt_session_usable(core) ||
                 ipcrt_session_note(core, kind, flags, message->handle, payload, size) == NEVER))
        return false;
    ipcrt_session_publish(core);
    if (LIKELY(message->settlement != FINAL)) /* a gateway may mark it so while its ack waits */
        message_set_settlement(message, SETTLED);
    message->session->settled++;
    return true;
}

/* This and the next do nothing, and return False, unless the settlement is the one expected. */
static PyObject *message_post_method(Message *self, PyObject *args) {
    unsigned char expected, kind, flags;
    const char *payload;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "bbby#", &expected, &kind, &flags, &payload, &size))
        return NULL;
    return PyBool_FromLong(self->settlement == expected &&
                           message_post_settlement(self, kind, flags, payload, (size_t)size));
}

static PyObject *message_change_settlement(Message *self, PyObject *args) {
    unsigned char expected, settlement;
    if (!PyArg_ParseTuple(args, "bb", &expected, &settlement))
        return NULL;
    if (self->settlement != expected)
        Py_RETURN_FALSE;
    message_set_settlement(self, settlement);
    Py_RETURN_TRUE;
}

static void acks_set_settlement(PyObject *acks, enum settlement settlement) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(acks); i++)
        message_set_settlement((Message *)PyTuple_GET_ITEM(acks, i), settlement);
}

void ticket_unsettle(Ticket *ticket) { acks_set_settlement(ticket->acks, UNSETTLED); }

/* Returns the serial of the commit, or NEVER. */
static uint64_t commit_append(Session *session, PyObject *acks) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(acks); i++) {
        Message *message = (Message *)PyTuple_GET_ITEM(acks, i);
        if (!PyObject_TypeCheck(message, glue.Message) || message->session != session ||
            message->settlement != UNSETTLED ||
            ipcrt_session_note(&session->core, IPCRT_ACK, IPCRT_STAGED, message->handle, NULL, 0) ==
                NEVER)
            return NEVER;
    }
    return ipcrt_session_note(&session->core, IPCRT_COMMIT, 0, 0, NULL, 0);
}

/* Publishes the acks and the commit of the staging with that number, and adds the ticket to a list.
 * It does nothing if there is no room, a message is settled, or another staging has begun. */
PyObject *session_commit(Session *session, PyObject *args) {
    unsigned long staging;
    PyObject *acks, *tickets;
    if (!PyArg_ParseTuple(args, "kO!O!", &staging, &PyTuple_Type, &acks, &PyList_Type, &tickets))
        return NULL;
    struct ipcrt_session *core = &session->core;
    uint64_t head = core->out.head;
    bool may_go = staging == session->stagings && ipcrt_session_usable(core);
    uint64_t serial = may_go ? commit_append(session, acks) : NEVER;
    Ticket *ticket = serial == NEVER ? NULL : ticket_new(session, serial);
    if (ticket && PyList_Append(tickets, OBJECT(ticket)) == 0) {
        ticket->acks = Py_NewRef(acks);
        acks_set_settlement(acks, SETTLED);
        core->urgent_until = core->out.head;
        ipcrt_session_publish(core);
    } else {
        core->out.head = head;
    }
    Py_XDECREF(ticket);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
