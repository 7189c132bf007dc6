/* Acks and nacks. A message's `ack_state` changes in the same call that writes the record or reads
 * its refusal, so that it is right wherever Python is interrupted. The dispatcher disconnects an
 * app that acknowledges a message twice. */
#include "glue.h"

inline void message_set_ack_state(Message *message, enum ack_state state) {
    message->connection->unacked += (state == UNACKED) - (message->ack_state == UNACKED);
    message->ack_state = (unsigned char)state;
}

/* False if there is no room, or no connection. */
inline bool message_post_ack(Message *message, uint8_t kind, uint8_t flags, const void *payload,
                             size_t size) {
    struct ipcrt_connection *core = &message->connection->core;
    if (UNLIKELY(!ipcrt_connection_usable(core) ||
                 ipcrt_connection_note(core, kind, flags, message->handle, payload, size) == NEVER))
        return false;
    ipcrt_connection_publish(core);
    if (LIKELY(message->ack_state != FINAL)) /* a gateway may mark it so while its ack waits */
        message_set_ack_state(message, ACKED);
    message->connection->acks++;
    return true;
}

/* `_post` and `_change_ack_state` do nothing, and return False, unless the state is as expected. */
PyObject *message_post_method(Message *self, PyObject *args) {
    unsigned char expected, kind, flags;
    const char *payload;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "bbby#", &expected, &kind, &flags, &payload, &size))
        return NULL;
    return PyBool_FromLong(self->ack_state == expected &&
                           message_post_ack(self, kind, flags, payload, (size_t)size));
}

PyObject *message_change_ack_state(Message *self, PyObject *args) {
    unsigned char expected, state;
    if (!PyArg_ParseTuple(args, "bb", &expected, &state))
        return NULL;
    if (self->ack_state != expected)
        Py_RETURN_FALSE;
    message_set_ack_state(self, state);
    Py_RETURN_TRUE;
}

void acks_set_ack_state(PyObject *acks, enum ack_state state) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(acks); i++)
        message_set_ack_state((Message *)PyTuple_GET_ITEM(acks, i), state);
}
