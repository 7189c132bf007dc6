/* Decoding and taking a feed's offers. The dispatcher's feed.c explains the protocol. */
#include "client.h"

void ipcrt_reader_init(struct ipcrt_reader *reader, const struct ipcrt_connection *connection,
                       unsigned slot) {
    *reader = (struct ipcrt_reader){.state = &connection->lanes->feeds[slot],
                                    .ring = ipcrt_ring_in(connection->lanes, slot)};
}

/* False if nothing is on offer. The head is read again only when the last one has been reached. */
bool ipcrt_reader_begin(struct ipcrt_reader *reader) {
    reader->position = reader->ring.tail = ACQUIRE(reader->state->cursor) & ~UINT64_C(7);
    if (reader->ring.head <= reader->position)
        reader->ring.head = ACQUIRE(reader->state->head); /* pairs with feed_publish */
    return reader->ring.head > reader->position;
}

size_t ipcrt_reader_peek(struct ipcrt_reader *reader, struct ipcrt_record *record,
                         const uint8_t **bytes) {
    if (reader->position >= reader->ring.head)
        reader->ring.head = ACQUIRE(reader->state->head);
    if (reader->position >= reader->ring.head ||
        reader->position - reader->ring.tail >= reader->ring.capacity)
        return 0;
    *bytes = ipcrt_ring_at(&reader->ring, reader->position);
    return ipcrt_ring_peek(&reader->ring, reader->position, record);
}

bool ipcrt_reader_decode(const struct ipcrt_connection *connection,
                         const struct ipcrt_reader *reader, const uint8_t *bytes, size_t size,
                         struct ipcrt_offer *offer) {
    if (size < IPCRT_SHORT_OFFER)
        return false;
    ipcrt_snapshot(offer, bytes, IPCRT_SHORT_OFFER);
    if (offer->generation != reader->generation ||
        (offer->expires_ns && !offer->outcome &&
         offer->expires_ns <= monotonic_ns() + (uint64_t)connection->clock_offset_ns))
        return false;
    if (LIKELY(!(offer->record.flags & (IPCRT_IN_ARENA | IPCRT_ELSEWHERE))))
        return ipcrt_shape_size(offer->shape) <= size - IPCRT_SHORT_OFFER;
    if (size < sizeof *offer)
        return false;
    ipcrt_snapshot(&offer->arena, bytes + IPCRT_SHORT_OFFER, sizeof *offer - IPCRT_SHORT_OFFER);
    return true;
}

bool ipcrt_reader_take(struct ipcrt_connection *connection, struct ipcrt_reader *reader,
                       uint64_t end) {
    uint64_t cursor = reader->ring.tail;
    if (!CAS(reader->state->cursor, &cursor, end)) /* pairs with feed_reap and feed_recall */
        return false;
    ipcrt_connection_ring(connection);
    return true;
}

uint64_t ipcrt_reader_mark(const struct ipcrt_reader *reader) {
    return ACQUIRE(reader->state->cursor) + ACQUIRE(reader->state->head);
}
