/* Finding room in an arena. Small payloads share a page; a large one takes a run of pages and is
 * counted on the first. The lowest free pages are used first, which keeps the memory that is
 * touched, and so the cache footprint, as small as the backlog. */
#ifndef IPCRT_ARENA_H
#define IPCRT_ARENA_H

#include "layout.h"

#define IPCRT_NO_PLACE SIZE_MAX

/* The writer's side of an arena. A page is free when its two counts are equal. */
struct ipcrt_arena {
    uint8_t *bytes;
    size_t page_size, next, end;      /* from `next` to `end` is the rest of the current page */
    const _Atomic uint32_t *released; /* for each page, written by the dispatcher */
    uint16_t slot;
    uint32_t placed[IPCRT_ARENA_PAGES];
    uint16_t span[IPCRT_ARENA_PAGES]; /* the length of the run that starts at each page */
};

static inline void ipcrt_arena_init(struct ipcrt_arena *arena, const struct ipcrt_lanes *lanes,
                                    uint16_t slot, void *bytes, size_t size) {
    *arena = (struct ipcrt_arena){.bytes = bytes,
                                  .page_size = size / IPCRT_ARENA_PAGES,
                                  .released = lanes->released[slot],
                                  .slot = slot};
}

/* Counts one use more or less of a place, on top of the one that the dispatcher releases. */
static inline void ipcrt_arena_hold(struct ipcrt_arena *arena, size_t offset, int change) {
    arena->placed[offset / arena->page_size] += (uint32_t)change;
}

static inline bool ipcrt_arena_page_is_free(const struct ipcrt_arena *arena, size_t page) {
    return ACQUIRE(arena->released[page]) == arena->placed[page]; /* pairs with body_leave_arena */
}

COLD static size_t ipcrt_arena_find_run(const struct ipcrt_arena *arena, size_t length) {
    size_t start = 0;
    for (size_t page = 0; page < IPCRT_ARENA_PAGES;) {
        if (!ipcrt_arena_page_is_free(arena, page))
            start = page += MAX(arena->span[page], 1);
        else if (++page - start == length)
            return start;
    }
    return IPCRT_NO_PLACE;
}

/* Returns an offset in the arena, or IPCRT_NO_PLACE. */
static inline size_t ipcrt_arena_place(struct ipcrt_arena *arena, size_t size) {
    size = ROUND_UP(size, IPCRT_BLOCK_UNIT);
    if (size > arena->end - arena->next) {
        size_t length = (size + arena->page_size - 1) / arena->page_size;
        size_t page = ipcrt_arena_find_run(arena, length);
        if (page == IPCRT_NO_PLACE)
            return IPCRT_NO_PLACE;
        arena->span[page] = (uint16_t)length;
        arena->next = page * arena->page_size;
        arena->end = arena->next + MAX(size, arena->page_size);
    }
    ipcrt_arena_hold(arena, arena->next, 1);
    arena->next += size;
    return arena->next - size;
}

/* The place starts and ends on multiples of `unit`, which must divide the page size. */
static inline size_t ipcrt_arena_place_aligned(struct ipcrt_arena *arena, size_t size,
                                               size_t unit) {
    arena->next = MIN(ROUND_UP(arena->next, unit), arena->end);
    return ipcrt_arena_place(arena, ROUND_UP(size, unit));
}

#endif
