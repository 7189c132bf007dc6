/* A connection's state, writing FIFOOut, and reading events. The app alone writes FIFOOut, and the
 * dispatcher sees a record only once the head has been published. */
#include <linux/futex.h>

#include "client.h"

void ipcrt_connection_init(struct ipcrt_connection *connection, struct ipcrt_lanes *lanes,
                           const _Atomic uint32_t *alive, int bell) {
    *connection = (struct ipcrt_connection){
        .lanes = lanes, .alive = alive, .bell = bell, .out = ipcrt_ring_out(lanes)};
    connection->generation = ipcrt_process_generation();
}

bool ipcrt_connection_inherited(const struct ipcrt_connection *connection) {
    return connection->generation != *ipcrt_process_page;
}

bool ipcrt_connection_usable(const struct ipcrt_connection *connection) {
    return !ipcrt_connection_inherited(connection) && !LOAD(connection->ended) &&
           !(LOAD(*connection->alive) & FUTEX_OWNER_DIED) && !LOAD(connection->lanes->closed);
}

bool ipcrt_connection_at_risk(const struct ipcrt_connection *connection) {
    return ACQUIRE(connection->lanes->out_tail) < connection->at_risk_until ||
           LOAD(connection->lanes->at_risk);
}

bool ipcrt_connection_control_unread(const struct ipcrt_connection *connection) {
    return ACQUIRE(connection->lanes->control_count) != connection->control_seen;
}

void *ipcrt_connection_append(struct ipcrt_connection *connection, size_t size, size_t spare,
                              uint64_t *serial) {
    void *record = ipcrt_ring_append(&connection->out, size, spare);
    if (UNLIKELY(!record)) {
        connection->out.tail = ACQUIRE(connection->lanes->out_tail); /* pairs with lane_read */
        record = ipcrt_ring_append(&connection->out, size, spare);
    }
    *serial = connection->out.head - ROUND_UP(size, 8);
    return record;
}

void ipcrt_connection_ring(struct ipcrt_connection *connection) {
    ipcrt_bell_ring(&connection->lanes->parked, connection->bell); /* pairs with client_park */
}

void ipcrt_connection_publish(struct ipcrt_connection *connection) {
    ANNOUNCE(connection->lanes->out_head, connection->out.head);
    ipcrt_connection_ring(connection);
}

uint64_t ipcrt_connection_note(struct ipcrt_connection *connection, uint8_t kind, uint8_t flags,
                               uint32_t argument, const void *payload, size_t size) {
    uint64_t serial;
    struct ipcrt_record *record =
        ipcrt_connection_append(connection, sizeof *record + size, 0, &serial);
    if (!record)
        return NEVER;
    *record = ipcrt_record(kind, flags, argument, sizeof *record + size);
    if (size)
        memcpy(record + 1, payload, size);
    return serial;
}

void ipcrt_connection_send_releases(struct ipcrt_connection *connection) {
    for (; connection->release_count; connection->release_count--) {
        struct ipcrt_record last = connection->releases[connection->release_count - 1];
        if (ipcrt_connection_note(connection, last.kind, last.flags, last.argument, NULL, 0) ==
            NEVER)
            break;
    }
    ipcrt_connection_publish(connection);
}

/* Runs when a lease is freed, so it can neither wait nor fail: without memory the lease stays. */
void ipcrt_connection_release(struct ipcrt_connection *connection, uint32_t lease, bool pin) {
    if (!ipcrt_connection_usable(connection))
        return;
    struct ipcrt_record *grown =
        realloc(connection->releases, (connection->release_count + 1) * sizeof *grown);
    if (!grown)
        return;
    connection->releases = grown;
    grown[connection->release_count++] = ipcrt_record(IPCRT_RELEASE, pin ? IPCRT_PIN : 0, lease, 0);
    ipcrt_connection_send_releases(connection);
}

bool ipcrt_connection_next_event(struct ipcrt_connection *connection, struct ipcrt_event *event) {
    uint64_t unread = ACQUIRE(connection->lanes->event_head) - connection->event_tail;
    if (!unread || unread > IPCRT_EVENTS)
        return false;
    *event = connection->lanes->events[connection->event_tail++ % IPCRT_EVENTS];
    ANNOUNCE(connection->lanes->event_tail, connection->event_tail);
    /* The dispatcher holds events back only while the ring is full. */
    if (OBSERVE(connection->lanes->event_head) - connection->event_tail >= IPCRT_EVENTS / 2 ||
        unread == IPCRT_EVENTS)
        ipcrt_connection_ring(connection);
    return true;
}
