/* Bodies: counted payloads, on the heap or in an arena. Each is charged to its sender's account.
 * Small ones are kept for reuse, by size class, since malloc would cost more than the message. */

#include "queue.h"

#define INLINE_AT offsetof(struct body, in_arena)
#define CLASS_BYTES 64u
#define CLASSES 8u
#define MAX_SPARE 65536u
#define ON_HEAP 255u /* the size class of a body whose bytes were copied out of its arena */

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
    body->references = body->leases = body->pins = 0;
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
    struct body *body = body_allocate(sizeof *body, arena->account);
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

static void body_leave_arena(struct body *body) {
    struct arena *arena = body->arena;
    list_remove(&body->in_arena);
    arena->use.live_bytes -= body->size;
    if (!arena->released || body->never_release)
        return;
    size_t page = (size_t)(body->data - arena->bytes) / arena->page_size;
    _Atomic uint32_t *released = &arena->released[page];
    RELEASE(*released, LOAD(*released) + 1); /* pairs with page_is_free */
}

void body_release(struct body *body) {
    if (--body->references)
        return;
    body_charge(body, -1);
    if (body->arena)
        body_leave_arena(body);
    if (UNLIKELY(body->size_class == ON_HEAP))
        free((void *)body->data);
    if (body->size_class < CLASSES && spare_bodies[body->size_class].count < MAX_SPARE)
        PUSH(spare_bodies[body->size_class], body);
    else
        free(body);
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

/* Moves a body's bytes to the heap, so that its arena can be unmapped. */
void body_copy_out(struct body *body) {
    body_charge(body, -1);
    /* A reader with a lease has its own mapping, and needs nothing more from us. */
    if (body->references == body->leases)
        body->size = 0;
    body->data = memcpy(must(malloc(body->size + 1u)), body->data, body->size);
    body->size_class = ON_HEAP;
    body->arena = NULL;
    body_charge(body, 1);
}
