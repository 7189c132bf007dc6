/* The keys of recent persistent sends, as 128-bit digests. They are numbered as they come and kept
 * in a ring; a bucket's chain runs from new to old, so an old key needs no unlinking. */
#include "store.h"

#define MAX_KEYS (1u << 20)
#define KEY_LIFE_NS (24 * 3600 * SECONDS)

struct stored_key {
    uint64_t digest[2], accepted_ns;
};

static struct {
    struct {
        struct stored_key key;
        uint64_t older;
    } *ring;
    uint64_t *buckets;
    uint64_t newest; /* numbers start at 1 */
    uint64_t planned, committed, forgotten, dropped;
} keys;

static bool key_is_live(const struct stored_key *key) {
    return key->accepted_ns + KEY_LIFE_NS > clocks.wall_ns;
}

bool keys_contain(const uint64_t digest[2]) {
    uint64_t number = keys.ring ? keys.buckets[digest[0] % MAX_KEYS] : 0;
    for (; number && keys.newest - number < MAX_KEYS; number = keys.ring[number % MAX_KEYS].older) {
        const struct stored_key *key = &keys.ring[number % MAX_KEYS].key;
        if (!memcmp(key->digest, digest, sizeof key->digest) && key_is_live(key))
            return true;
    }
    return false;
}

static void keys_push(struct stored_key key) {
    if (!keys.ring) {
        keys.ring = must(calloc(MAX_KEYS, sizeof *keys.ring));
        keys.buckets = must(calloc(MAX_KEYS, sizeof *keys.buckets));
    }
    uint64_t *bucket = &keys.buckets[key.digest[0] % MAX_KEYS];
    keys.ring[++keys.newest % MAX_KEYS].key = key;
    keys.ring[keys.newest % MAX_KEYS].older = *bucket;
    *bucket = keys.newest;
}

void keys_add(const uint64_t digest[2]) {
    keys_push((struct stored_key){{digest[0], digest[1]}, clocks.wall_ns});
}

/* A row is numbered by its newest key. */
void keys_plan(struct batch *batch) {
    if (keys.planned == keys.newest)
        return;
    size_t first = batch->bytes.count;
    batch_append(batch, &(uint64_t){0}, sizeof(uint64_t));
    while (keys.planned < keys.newest)
        batch_append(batch, &keys.ring[++keys.planned % MAX_KEYS].key, sizeof(struct stored_key));
    row_seal(batch->bytes.at + first, batch->bytes.count - first, keys.newest);
    batch_write(batch, IPCRT_PUT_KEYS, keys.newest, first);
    while (keys.forgotten < keys.committed &&
           (keys.newest - keys.forgotten > MAX_KEYS ||
            !key_is_live(&keys.ring[(keys.forgotten + 1) % MAX_KEYS].key)))
        keys.forgotten++;
    if (keys.forgotten - keys.dropped > 4096)
        PUSH(batch->writes, {IPCRT_DROP_KEYS, keys.dropped = keys.forgotten, 0, 0});
}

/* A failure takes with it the sends that had gathered for the next batch. */
void keys_finish(bool committed) {
    if (!committed)
        for (keys.planned = keys.committed; keys.planned < keys.newest;)
            keys.ring[++keys.planned % MAX_KEYS].key.accepted_ns = 0;
    keys.committed = keys.planned;
}

bool ipcrt_restore_keys(uint64_t row, const char *data, size_t size) {
    struct stored_key key;
    if (!ipcrt_row_is_sound(row, data, size) || row < keys.newest + size / sizeof key)
        return false;
    if (!keys.newest)
        keys.forgotten = keys.dropped = row - size / sizeof key;
    keys.newest = row - size / sizeof key;
    for (size_t at = sizeof(uint64_t); at + sizeof key <= size; at += sizeof key) {
        memcpy(&key, data + at, sizeof key);
        keys_push(key);
    }
    keys.planned = keys.committed = keys.newest;
    return true;
}

void keys_deinit(void) {
    free(keys.ring);
    free(keys.buckets);
    memset(&keys, 0, sizeof keys);
}
