/* Finding room in an arena. Small payloads share a page; a large one takes a run of pages and is
 * counted on the first. The lowest free pages are used first, which keeps the memory that is
 * touched, and so the cache footprint, as small as the backlog. */
#include "session.h"

void ipcrt_arena_init(struct ipcrt_arena *arena, const struct ipcrt_session *session, uint16_t slot,
                      void *bytes, size_t size) {
    *arena = (struct ipcrt_arena){.bytes = bytes,
                                  .page_size = size / IPCRT_ARENA_PAGES,
                                  .released = session->lanes->released[slot],
                                  .slot = slot};
}

static bool page_is_free(const struct ipcrt_arena *arena, size_t page) {
    return ACQUIRE(arena->released[page]) == arena->placed[page]; /* pairs with arena_release */
}

COLD static size_t arena_find_run(const struct ipcrt_arena *arena, size_t length) {
    size_t start = 0;
    for (size_t page = 0; page < IPCRT_ARENA_PAGES;) {
        if (!page_is_free(arena, page))
            start = page += MAX(arena->span[page], 1);
        else if (++page - start == length)
            return start;
    }
    return IPCRT_NO_PLACE;
}

size_t ipcrt_arena_place(struct ipcrt_arena *arena, size_t size) {
    size = ROUND_UP(size, IPCRT_BLOCK_UNIT);
    if (size > arena->end - arena->next) {
        size_t length = (size + arena->page_size - 1) / arena->page_size;
        size_t page = arena_find_run(arena, length);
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

size_t ipcrt_arena_place_aligned(struct ipcrt_arena *arena, size_t size, size_t unit) {
    arena->next = MIN(ROUND_UP(arena->next, unit), arena->end);
    return ipcrt_arena_place(arena, ROUND_UP(size, unit));
}

void ipcrt_arena_hold(struct ipcrt_arena *arena, size_t offset, int change) {
    arena->placed[offset / arena->page_size] += (uint32_t)change;
}
