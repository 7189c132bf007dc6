/* A ring of whole records, with one writer and one reader. Positions count bytes and never wrap.
 * Each side keeps its own copy of them; publishing them is the caller's job. */
#ifndef IPCRT_RING_H
#define IPCRT_RING_H

#include "layout.h"

#define IPCRT_LOOK_AHEAD 1024u

struct ipcrt_ring {
    uint8_t *bytes;
    uint64_t capacity; /* a power of two */
    uint64_t head, tail;
};

static inline struct ipcrt_ring ipcrt_ring_out(struct ipcrt_lanes *lanes) {
    return (struct ipcrt_ring){.bytes = lanes->out, .capacity = IPCRT_OUT_BYTES};
}

static inline struct ipcrt_ring ipcrt_ring_in(struct ipcrt_lanes *lanes, unsigned feed) {
    if (feed < IPCRT_WIDE_FEEDS)
        return (struct ipcrt_ring){.bytes = lanes->wide[feed], .capacity = IPCRT_WIDE_BYTES};
    return (struct ipcrt_ring){.bytes = lanes->narrow[feed - IPCRT_WIDE_FEEDS],
                               .capacity = IPCRT_NARROW_BYTES};
}

static inline uint8_t *ipcrt_ring_at(const struct ipcrt_ring *ring, uint64_t position) {
    return ring->bytes + (position & (ring->capacity - 1));
}

static inline uint64_t ipcrt_ring_to_end(const struct ipcrt_ring *ring, uint64_t position) {
    return ring->capacity - (position & (ring->capacity - 1));
}

static inline struct ipcrt_record ipcrt_record(uint8_t kind, uint8_t flags, uint32_t argument,
                                               size_t size) {
    return (struct ipcrt_record){(uint16_t)((size + 7) / 8), kind, flags, argument};
}

/* Makes room for a record of `size` bytes and moves the head past it, or returns NULL if that
 * would leave less than `spare` bytes free. */
static inline void *ipcrt_ring_append(struct ipcrt_ring *ring, size_t size, size_t spare) {
    size = ROUND_UP(size, 8);
    uint64_t to_end = ipcrt_ring_to_end(ring, ring->head);
    uint64_t padding = to_end < size ? to_end : 0;
    if (UNLIKELY(ring->head + padding + size + spare - ring->tail > ring->capacity))
        return NULL;
    if (UNLIKELY(padding)) {
        struct ipcrt_record record = ipcrt_record(IPCRT_PADDING, 0, 0, padding);
        memcpy(ipcrt_ring_at(ring, ring->head), &record, sizeof record);
    }
    ring->head += padding + size;
    /* The reader's cache still has these lines from the last lap. */
    WILL_WRITE(ipcrt_ring_at(ring, ring->head + IPCRT_LOOK_AHEAD));
    WILL_WRITE(ipcrt_ring_at(ring, ring->head + IPCRT_LOOK_AHEAD + 64));
    return ipcrt_ring_at(ring, ring->head - size);
}

/* Copies the header at `position`, which is a multiple of 8. Returns the record's length, or 0 if
 * it does not lie whole between there and the head. */
static inline size_t ipcrt_ring_peek(const struct ipcrt_ring *ring, uint64_t position,
                                     struct ipcrt_record *record) {
    uint64_t word = *(const volatile uint64_t *)ipcrt_ring_at(ring, position);
    memcpy(record, &word, sizeof word);
    if (ring->head - position > IPCRT_LOOK_AHEAD + 128) {
        WILL_READ(ipcrt_ring_at(ring, position + IPCRT_LOOK_AHEAD));
        WILL_READ(ipcrt_ring_at(ring, position + IPCRT_LOOK_AHEAD + 64));
    }
    size_t size = (size_t)record->words * 8;
    return size <= ring->head - position && size <= ipcrt_ring_to_end(ring, position) ? size : 0;
}

/* Copies memory that another process may be changing, so that a later check of the copy cannot be
 * compiled into a second read of the original. */
static inline void ipcrt_snapshot(void *copy, const void *shared, size_t size) {
    memcpy(copy, shared, size);
    atomic_signal_fence(memory_order_seq_cst);
}

#endif
