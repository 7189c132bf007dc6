/* Arenas: shared memory that holds bodies, written by one sender or by the dispatcher itself.
 *
 * The writer reuses a page once as many bodies have been released from it as it placed there. A
 * retired arena releases nothing, so what readers see in it stays as it is. */
#include <sys/mman.h>

#include "../../shared/arena.h"
#include "queue.h"

struct allocator {
    struct ipcrt_arena room;
    _Atomic uint32_t released[IPCRT_ARENA_PAGES];
};

struct arena *arena_map(int fd, size_t size, int protection, uint32_t number, uint64_t audience) {
    assert(size % IPCRT_ARENA_PAGES == 0);
    void *bytes = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    struct arena *arena = NEW(struct arena);
    *arena = (struct arena){.bytes = bytes,
                            .size = size,
                            .page_size = size / IPCRT_ARENA_PAGES,
                            .number = number,
                            .audience = audience};
    list_init(&arena->bodies);
    return arena;
}

struct arena *ipcrt_arena_open_own(int fd, size_t size, uint32_t number, uint64_t audience) {
    struct arena *arena = arena_map(fd, size, PROT_READ | PROT_WRITE, number, audience);
    if (!arena)
        return NULL;
    struct allocator *allocator = arena->allocator = must(calloc(1, sizeof *allocator));
    allocator->room = (struct ipcrt_arena){.bytes = (uint8_t *)arena->bytes,
                                           .page_size = arena->page_size,
                                           .released = allocator->released};
    arena->released = allocator->released;
    return arena;
}

struct body *arena_new_body(struct arena *arena, size_t size, uint8_t **bytes) {
    size_t offset = arena && size > IPCRT_MAX_INLINE
                        ? ipcrt_arena_place(&arena->allocator->room, size)
                        : IPCRT_NO_PLACE;
    if (offset == IPCRT_NO_PLACE)
        return body_new(size, NULL, bytes);
    *bytes = arena->allocator->room.bytes + offset;
    return body_in_arena(arena, offset, size);
}

struct body *ipcrt_body_new(struct arena *arena, size_t size, char **bytes) {
    struct body *body = arena_new_body(arena, size, (uint8_t **)bytes);
    ipcrt_body_pin(body);
    return body;
}

void arena_retire(struct arena *arena) {
    free(arena->allocator);
    arena->allocator = NULL;
    arena->released = NULL;
    arena->account = NULL;
}

struct ipcrt_arena_use ipcrt_arena_use(const struct arena *arena) { return arena->use; }

bool ipcrt_arena_close(struct arena *arena) {
    assert(!arena->released);
    EACH (struct body, body, &arena->bodies, in_arena) {
        if (body->pins)
            return false;
    }
    EACH (struct body, body, &arena->bodies, in_arena) {
        body_copy_out(body);
    }
    munmap((void *)arena->bytes, arena->size);
    free(arena);
    return true;
}
