/* Taking offers. dispatcher/feed.c explains the protocol. */
#include "session.h"

void ipcrt_inlet_init(struct ipcrt_inlet *inlet, const struct ipcrt_session *session,
                      unsigned slot) {
    *inlet = (struct ipcrt_inlet){.state = &session->lanes->feeds[slot],
                                  .ring = ipcrt_ring_in(session->lanes, slot)};
}

/* False if nothing is on offer. The head is read again only when the last one has been reached. */
bool ipcrt_inlet_begin(struct ipcrt_inlet *inlet) {
    inlet->position = inlet->ring.tail = ACQUIRE(inlet->state->cursor) & ~UINT64_C(7);
    if (inlet->ring.head <= inlet->position)
        inlet->ring.head = ACQUIRE(inlet->state->head); /* pairs with feed_publish */
    return inlet->ring.head > inlet->position;
}

size_t ipcrt_inlet_peek(struct ipcrt_inlet *inlet, struct ipcrt_record *record,
                        const uint8_t **bytes) {
    if (inlet->position >= inlet->ring.head)
        inlet->ring.head = ACQUIRE(inlet->state->head);
    if (inlet->position >= inlet->ring.head ||
        inlet->position - inlet->ring.tail >= inlet->ring.capacity)
        return 0;
    *bytes = ipcrt_ring_at(&inlet->ring, inlet->position);
    return ipcrt_ring_peek(&inlet->ring, inlet->position, record);
}

bool ipcrt_inlet_take(struct ipcrt_session *session, struct ipcrt_inlet *inlet, uint64_t end) {
    uint64_t cursor = inlet->ring.tail;
    if (!CAS(inlet->state->cursor, &cursor, end)) /* pairs with feed_reap and feed_recall */
        return false;
    ipcrt_session_ring(session);
    return true;
}

uint64_t ipcrt_inlet_mark(const struct ipcrt_inlet *inlet) {
    return ACQUIRE(inlet->state->cursor) + ACQUIRE(inlet->state->head);
}
