/* Counted payloads, in the dispatcher's memory or in an arena: a sender's, or the dispatcher's
 * own for what comes from a link or goes to one.
 *
 * The sender reuses a page of its arena once as many payloads have been released from it as it
 * placed there. A retired arena releases nothing, so what readers see in it stays as it is. */
#include <malloc.h>
#include <sys/mman.h>

#include "../client/session.h"
#include "model.h"

#define INLINE_AT offsetof(struct body, in_arena)
#define CLASS_BYTES 64u
#define CLASSES 8u
#define MAX_SPARE 65536u
#define ON_HEAP 255u /* the size class of a body whose bytes were copied out of its arena */

struct filler {
    struct ipcrt_arena room;
    _Atomic uint32_t released[IPCRT_ARENA_PAGES];
};

static ARRAY(struct body *) spare_bodies[CLASSES];

static struct body *body_allocate(size_t bytes, struct ipcrt_account *account) {
    size_t size_class = MIN((bytes - 1) / CLASS_BYTES, CLASSES);
    struct body *body;
    if (size_class < CLASSES && spare_bodies[size_class].count) {
        size_t left = --spare_bodies[size_class].count;
        char *soon = (char *)spare_bodies[size_class].at[left - MIN(left, 16)];
        WILL_WRITE(soon);
        WILL_WRITE(soon + CLASS_BYTES * size_class);
        body = spare_bodies[size_class].at[left];
    } else if (size_class < CLASSES) {
        body = must(aligned_alloc(CLASS_BYTES, ROUND_UP(bytes, CLASS_BYTES)));
    } else {
        body = must(malloc(bytes));
    }
    body->references = body->loans = body->pins = 0;
    body->size_class = (uint8_t)size_class;
    body->never_release = false;
    body->account = account;
    return body;
}

static void body_charge(const struct body *body, int sign) {
    size_t cost = sizeof(struct entry) + sizeof *body + (body->arena ? 0 : body->size);
    if (body->account)
        body->account->used += (uint64_t)sign * cost;
}

struct body *body_new(size_t size, struct ipcrt_account *account, uint8_t **bytes) {
    struct body *body = body_allocate(INLINE_AT + size, account);
    body->size = (uint32_t)size;
    body->data = *bytes = (uint8_t *)body + INLINE_AT;
    body->arena = NULL;
    body_charge(body, 1);
    return body;
}

struct body *body_in_arena(struct arena *arena, uint64_t offset, size_t size) {
    struct body *body = body_allocate(sizeof *body, arena->sender ? arena->sender->account : NULL);
    body->size = (uint32_t)size;
    body->data = arena->bytes + offset;
    body->arena = arena;
    body->in_arena = (struct list){0};
    list_add(&arena->bodies, &body->in_arena);
    arena->use.messages++;
    arena->use.live_bytes += size;
    body_charge(body, 1);
    return body;
}

struct body *body_new_in(struct arena *arena, size_t size, uint8_t **bytes) {
    size_t offset = arena && size > IPCRT_MAX_INLINE ? ipcrt_arena_place(&arena->filler->room, size)
                                                     : IPCRT_NO_PLACE;
    if (offset == IPCRT_NO_PLACE)
        return body_new(size, NULL, bytes);
    *bytes = arena->filler->room.bytes + offset;
    return body_in_arena(arena, offset, size);
}

static void arena_release(struct arena *arena, struct body *body) {
    list_remove(&body->in_arena);
    arena->use.live_bytes -= body->size;
    if ((!arena->sender && !arena->filler) || body->never_release)
        return;
    size_t page = (size_t)(body->data - arena->bytes) / arena->page_size;
    _Atomic uint32_t *released = arena->filler ? &arena->filler->released[page]
                                               : &arena->sender->lanes->released[arena->slot][page];
    RELEASE(*released, LOAD(*released) + 1); /* pairs with page_is_free */
}

void body_release(struct body *body) {
    if (--body->references)
        return;
    body_charge(body, -1);
    if (body->arena)
        arena_release(body->arena, body);
    if (UNLIKELY(body->size_class == ON_HEAP))
        free((void *)body->data);
    if (body->size_class < CLASSES && spare_bodies[body->size_class].count < MAX_SPARE)
        PUSH(spare_bodies[body->size_class], body);
    else
        free(body);
}

void ipcrt_keep_heap(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

void bodies_deinit(void) {
    for (unsigned i = 0; i < CLASSES; i++) {
        while (spare_bodies[i].count)
            free(spare_bodies[i].at[--spare_bodies[i].count]);
        FREE_ARRAY(spare_bodies[i]);
    }
}

const char *ipcrt_body_pin(struct body *body) {
    body->references++;
    body->pins++;
    return (const char *)body->data;
}

void ipcrt_body_unpin(struct body *body) {
    body->pins--;
    body_release(body);
}

/* Loans are numbered from 1. */
uint32_t loan_open(struct client *reader, struct body *body) {
    body->references++;
    body->loans++;
    uint32_t loan = reader->free_loans.count ? reader->free_loans.at[--reader->free_loans.count]
                                             : (uint32_t)MAX(reader->loans.count, 1);
    SET_SLOT(reader->loans, loan, body);
    return loan;
}

void loan_close(struct client *reader, uint32_t loan, bool never_release) {
    struct body *body = SLOT(reader->loans, loan);
    if (!body)
        return;
    reader->loans.at[loan] = NULL;
    PUSH(reader->free_loans, loan);
    body->never_release |= never_release;
    body->loans--;
    body_release(body);
}

static struct arena *arena_map(int fd, size_t size, int protection, uint32_t number,
                               uint64_t audience) {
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

struct arena *ipcrt_arena_open(struct client *client, unsigned slot, int fd, size_t size,
                               uint32_t number, uint64_t audience) {
    assert(slot < IPCRT_ARENAS && !SLOT(client->arenas, slot));
    struct arena *arena = arena_map(fd, size, PROT_READ, number, audience);
    if (!arena)
        return NULL;
    arena->sender = client;
    arena->slot = slot;
    for (unsigned page = 0; page < IPCRT_ARENA_PAGES; page++)
        STORE(client->lanes->released[slot][page], 0);
    SET_SLOT(client->arenas, slot, arena);
    return arena;
}

struct arena *ipcrt_arena_open_own(int fd, size_t size, uint32_t number, uint64_t audience) {
    struct arena *arena = arena_map(fd, size, PROT_READ | PROT_WRITE, number, audience);
    if (!arena)
        return NULL;
    struct filler *filler = arena->filler = must(calloc(1, sizeof *filler));
    filler->room = (struct ipcrt_arena){.bytes = (uint8_t *)arena->bytes,
                                        .page_size = arena->page_size,
                                        .released = filler->released};
    return arena;
}

void ipcrt_arena_retire(struct arena *arena, bool shareable) {
    if (arena->sender) {
        /* A send on credit may have returned with its record still in the lane. */
        EACH (struct route, route, &arena->sender->route_list, in_client) {
            if (route->audience == arena->audience)
                credit_recall(route);
        }
        arena->sender->arenas.at[arena->slot] = NULL;
        arena->sender = NULL;
    }
    free(arena->filler);
    arena->filler = NULL;
    if (!shareable)
        arena->audience = 0;
}

struct ipcrt_arena_use ipcrt_arena_use(const struct arena *arena) { return arena->use; }

static void body_copy_out(struct body *body) {
    body_charge(body, -1);
    /* A reader with a loan has its own mapping, and needs nothing more from us. */
    if (body->references == body->loans)
        body->size = 0;
    body->data = memcpy(must(malloc(body->size + 1u)), body->data, body->size);
    body->size_class = ON_HEAP;
    body->arena = NULL;
    body_charge(body, 1);
}

bool ipcrt_arena_close(struct arena *arena) {
    assert(!arena->sender && !arena->filler);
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
