/* Slabs: the memory of entries, which are named by 32-bit handles, which halves their links, and
 * never move.
 *
 * A queue takes a whole slab at a time and fills it in order, so that its entries lie side by side
 * however many other queues are busy, and can be prefetched. */
#include "queue.h"

#define SLAB_WORDS 16u
#define SLAB_ENTRIES (SLAB_WORDS * 64)
#define CHUNK_ENTRIES (1u << CHUNK_BITS)
#define CURSORS 8u

struct slab {
    uint64_t vacant[SLAB_WORDS];
    uint32_t vacancies;
    handle first;
    struct list in_list;
};

struct chunk {
    struct entry entries[CHUNK_ENTRIES];
    struct slab slabs[CHUNK_ENTRIES / SLAB_ENTRIES];
};

/* The vacancies of one slab, which the queues that share this cursor are filling. */
struct slab_cursor {
    uint64_t vacant[SLAB_WORDS];
    unsigned word;
    handle first;
};

struct chunks slab_chunks;

static struct {
    struct list empty, partial;
    struct slab_cursor cursors[CURSORS];
} slabs;

void slabs_init(void) {
    memset(&slabs, 0, sizeof slabs);
    list_init(&slabs.empty);
    list_init(&slabs.partial);
}

void slabs_deinit(void) {
    while (slab_chunks.count)
        free(slab_chunks.at[--slab_chunks.count]);
    FREE_ARRAY(slab_chunks);
}

void slab_return(const struct entry *entry) {
    struct chunk *chunk = (struct chunk *)slab_chunks.at[entry->self >> CHUNK_BITS];
    struct slab *slab = &chunk->slabs[entry->self % CHUNK_ENTRIES / SLAB_ENTRIES];
    slab->vacant[entry->self % SLAB_ENTRIES / 64] |= UINT64_C(1) << entry->self % 64;
    if (UNLIKELY(++slab->vacancies == 1))
        list_add(&slabs.partial, &slab->in_list);
    else if (UNLIKELY(slab->vacancies == SLAB_ENTRIES))
        list_move(&slabs.empty, &slab->in_list);
}

static void slabs_grow(void) {
    handle first = (handle)slab_chunks.count << CHUNK_BITS;
    struct chunk *chunk = NEW(struct chunk);
    PUSH(slab_chunks, chunk->entries);
    for (unsigned i = 0; i < CHUNK_ENTRIES; i++) {
        chunk->entries[i].self = first + i;
        chunk->slabs[i / SLAB_ENTRIES].first = first + i / SLAB_ENTRIES * SLAB_ENTRIES;
        if (first + i) /* handle 0 means none */
            slab_return(&chunk->entries[i]);
    }
}

COLD static void cursor_advance(struct slab_cursor *cursor) {
    if (++cursor->word < SLAB_WORDS)
        return;
    if (list_empty(&slabs.empty) && list_empty(&slabs.partial))
        slabs_grow();
    struct list *from = list_empty(&slabs.empty) ? &slabs.partial : &slabs.empty;
    struct slab *slab = FIRST(from, struct slab, in_list);
    list_remove(&slab->in_list);
    for (unsigned i = 0; i < 16; i++)
        entry_prefetch(entry_at(slab->first + i));
    *cursor = (struct slab_cursor){.first = slab->first};
    memcpy(cursor->vacant, slab->vacant, sizeof cursor->vacant);
    *slab = (struct slab){.first = slab->first};
}

struct entry *slab_take(uint64_t queue_number) {
    struct slab_cursor *cursor = &slabs.cursors[queue_number % CURSORS];
    while (UNLIKELY(!cursor->vacant[cursor->word]))
        cursor_advance(cursor);
    uint64_t vacant = cursor->vacant[cursor->word];
    cursor->vacant[cursor->word] = vacant & (vacant - 1);
    return entry_at(cursor->first + cursor->word * 64 + (unsigned)__builtin_ctzll(vacant));
}
