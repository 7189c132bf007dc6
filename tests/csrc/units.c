/* The parts that need no dispatcher. */
#include <fnmatch.h>

#include "world.h"

static void ring_keeps_records_whole_and_in_order(void) {
    _Alignas(8) uint8_t bytes[256];
    struct ipcrt_ring ring = {.bytes = bytes, .capacity = sizeof bytes};
    for (uint32_t written = 0, read = 0; read < 5000;) {
        size_t size = 8 + below(100);
        struct ipcrt_record record, *room = one_in(2) ? ipcrt_ring_append(&ring, size, 16) : NULL;
        if (room) {
            CHECK((uint8_t *)room + size <= bytes + sizeof bytes);
            CHECK(ring.head - ring.tail + 16 <= ring.capacity);
            memset(room, 0xff, size);
            *room = ipcrt_record(IPCRT_SEND, 0, written++, size);
        } else if (ring.tail != ring.head) {
            CHECK(size = ipcrt_ring_peek(&ring, ring.tail, &record));
            CHECK(record.kind == IPCRT_PADDING || record.argument == read++);
            ring.tail += size;
        }
    }
}

static void ring_refuses_impossible_lengths(void) {
    struct ipcrt_record records[4] = {{.words = 0}, {.words = 3}, {.words = 1}, {.words = 2}}, copy;
    struct ipcrt_ring ring = {.bytes = (uint8_t *)records, .capacity = sizeof records, .head = 24};
    CHECK(!ipcrt_ring_peek(&ring, 0, &copy));
    CHECK(!ipcrt_ring_peek(&ring, 8, &copy)); /* past the head */
    CHECK(ipcrt_ring_peek(&ring, 16, &copy) == 8);
    ring.head = 48;
    CHECK(!ipcrt_ring_peek(&ring, 24, &copy)); /* past the end */
}

static void patterns_agree_with_fnmatch(void) {
    for (unsigned i = 0; i < 20000; i++) {
        char pattern[8] = {0}, text[8] = {0};
        for (unsigned at = below(7); at--;)
            pattern[at] = "ab*"[below(3)];
        for (unsigned at = below(7); at--;)
            text[at] = "aab*"[below(4)];
        CHECK(ipcrt_pattern_match(pattern, text) == !fnmatch(pattern, text, 0));
    }
    CHECK(!ipcrt_pattern_match("?", "a") && ipcrt_pattern_match("[a]", "[a]"));
}

static void arena_places_never_overlap(void) {
    enum { PAGE = 256, BYTES = PAGE * IPCRT_ARENA_PAGES };
    static _Atomic uint32_t released[IPCRT_ARENA_PAGES];
    struct ipcrt_arena arena = {.page_size = PAGE, .released = released};
    struct {
        size_t offset, size;
    } live[64] = {0};
    unsigned refusals = 0;
    for (unsigned i = 0; i < 20000 + COUNT_OF(live); i++) {
        size_t slot = i < 20000 ? below(COUNT_OF(live)) : i - 20000;
        released[live[slot].offset / PAGE] += live[slot].size > 0;
        live[slot].size = 0;
        if (i >= 20000)
            continue;
        size_t size = 1 + below(one_in(4) ? 30 * PAGE : PAGE);
        size_t offset = ipcrt_arena_place(&arena, size);
        if (offset == IPCRT_NO_PLACE) {
            refusals++;
            continue;
        }
        CHECK(offset % IPCRT_BLOCK_UNIT == 0 && offset + size <= BYTES);
        for (size_t j = 0; j < COUNT_OF(live); j++)
            CHECK(!live[j].size || offset + size <= live[j].offset ||
                  live[j].offset + live[j].size <= offset);
        live[slot].offset = offset;
        live[slot].size = size;
    }
    CHECK(refusals && ipcrt_arena_place(&arena, BYTES) == 0);
}

enum { PACK = 7, FRAMES = 4, PAYLOAD = 24 };

static size_t piece_make(char *piece) {
    for (uint16_t slot = 0; slot < FRAMES; slot++) {
        uint8_t payload[PAYLOAD];
        memset(payload, 'a' + slot, sizeof payload);
        struct part part = {.data = payload, .size = sizeof payload, .slot = slot};
        piece_write_frame((uint8_t *)piece + slot * piece_frame_size(PAYLOAD), &part, PACK);
    }
    return FRAMES * piece_frame_size(PAYLOAD);
}

/* A bit for each slot that reads as sound. */
static unsigned sound_slots(const char *piece, size_t size, uint64_t pack) {
    unsigned slots = 0;
    for (unsigned slot = 0; slot < FRAMES; slot++) {
        char payload[PAYLOAD];
        size_t filled = 0;
        if (!ipcrt_piece_read(piece, size, pack, slot, payload, PAYLOAD, &filled) ||
            filled != PAYLOAD)
            continue;
        for (size_t i = 0; i < PAYLOAD; i++)
            CHECK(payload[i] == (char)('a' + slot));
        slots |= 1u << slot;
    }
    return slots;
}

static void a_flipped_bit_costs_one_frame(void) {
    static const char keep[IPCRT_PACK_SLOTS] = {1, 0, 1, 1};
    char piece[256];
    size_t size = piece_make(piece);
    CHECK(sound_slots(piece, size, PACK) == 15 && !sound_slots(piece, size, PACK + 1));
    CHECK(sound_slots(piece, size - 1, PACK) == 7);
    CHECK(sound_slots(piece, ipcrt_piece_compact(piece, size, PACK, keep), PACK) == 13);
    for (size_t bit = 0; bit < size * 8; bit++) {
        piece_make(piece);
        piece[bit / 8] ^= (char)(1 << bit % 8);
        unsigned others = 15 & ~(1u << bit / 8 / piece_frame_size(PAYLOAD));
        CHECK(sound_slots(piece, size, PACK) == others);
        size_t compacted = ipcrt_piece_compact(piece, size, PACK, keep);
        CHECK((sound_slots(piece, compacted, PACK) & 13) == (others & 13));
    }
}

void run_units(void) {
    strcpy(rig_context, "units");
    ring_keeps_records_whole_and_in_order();
    ring_refuses_impossible_lengths();
    patterns_agree_with_fnmatch();
    arena_places_never_overlap();
    a_flipped_bit_costs_one_frame();
    puts("units: passed");
}
