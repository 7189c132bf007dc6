/* Encoding a send as a record in FIFOOut, and publishing it. */
#include "client.h"

/* Sends leave this much of FIFOOut free, so that acks and the like seldom have to wait. */
#define SPARE_BYTES (IPCRT_OUT_BYTES / 8)

void ipcrt_payload_write(uint8_t *to, const struct ipcrt_outgoing *message) {
    if (to != message->body) /* a loan's body is in place already */
        memcpy(to, message->body, message->shape.body);
    to += message->shape.body;
    if (message->shape.headers)
        memcpy(to, message->headers, message->shape.headers);
    if (message->shape.correlation)
        memcpy(to + message->shape.headers, message->correlation, message->shape.correlation);
}

uint64_t ipcrt_send_append(struct ipcrt_connection *connection, struct ipcrt_credit *credit,
                           const struct ipcrt_outgoing *message, struct ipcrt_place place,
                           uint8_t flags) {
    size_t size = ipcrt_shape_size(message->shape);
    size_t key_size = flags & IPCRT_KEYED ? IPCRT_KEY_BYTES : 0;
    size_t identity_size = message->identity ? sizeof(struct ipcrt_broker_identity) : 0;
    size_t header = sizeof(struct ipcrt_send) + key_size + identity_size;
    size_t length = header + (place.arena ? 0 : size);
    uint64_t serial;
    struct ipcrt_send *send = ipcrt_connection_append(connection, length, SPARE_BYTES, &serial);
    if (UNLIKELY(!send))
        return NEVER;
    *send = (struct ipcrt_send){
        .record = ipcrt_record(IPCRT_SEND, flags | (place.arena ? IPCRT_IN_ARENA : 0),
                               credit->slot | (uint32_t)credit->epoch << 16, length),
        .shape = message->shape,
        .expires_ns =
            message->expires_ns ? message->expires_ns + (uint64_t)connection->clock_offset_ns : 0,
        .block = (uint32_t)(place.offset / IPCRT_BLOCK_UNIT),
        .arena = place.arena ? place.arena->slot : 0,
        .priority = message->priority,
        .by_default = message->persistent < 0,
        .ttl_from_timeout = message->ttl_from_timeout,
        .from_broker = identity_size > 0};
    if (UNLIKELY(key_size))
        memcpy(send + 1, message->key, key_size);
    if (UNLIKELY(identity_size))
        memcpy((uint8_t *)(send + 1) + key_size, message->identity, identity_size);
    if (!place.arena)
        ipcrt_payload_write((uint8_t *)send + header, message);
    if (flags & IPCRT_CREDITED)
        ipcrt_credit_spend(credit, size);
    return serial;
}

bool ipcrt_send_publish(struct ipcrt_connection *connection, const struct ipcrt_credit *credit,
                        uint8_t flags) {
    connection->urgent_until = connection->out.head;
    ipcrt_connection_publish(connection);
    bool held = flags & IPCRT_CREDITED && ipcrt_credit_held(connection, credit);
    if (held && !(flags & IPCRT_PERSISTENT))
        connection->at_risk_until = connection->out.head;
    return held;
}
