/* The bounds on dead letters: the oldest go, and are counted as dropped.
 *
 * Non-persistent letters share one bound, and persistent ones that are DISPOSABLE another. The rest
 * are only counted. A letter that a consumer holds counts nowhere until it comes back. */
#include "queue.h"

#define MAX_VOLATILE 100000u
#define MAX_VOLATILE_BYTES (UINT64_C(256) << 20)
#define MIN_COMPACTION 1024u

struct letter {
    uint64_t order;
    handle entry;
};

struct letters {
    uint64_t count, bytes;
    ARRAY(struct letter) log; /* as they came, with some that have since left */
    size_t next;              /* in the log: those before it have left, or were held */
    size_t compacted;         /* how many the last compaction left */
    bool passed_held;
};

static struct {
    struct letters in_memory, expired;
    bool bounded; /* false until the configuration is known */
    uint64_t max_expired, max_expired_bytes;
} dead;

/* NULL if the letter has left the queue. */
static struct entry *letter_entry(struct letter letter) {
    struct entry *entry = entry_find(letter.entry);
    return entry && entry->order == letter.order ? entry : NULL;
}

/* The bound that a letter counts towards, or NULL if it stays until it is removed. */
static struct letters *letters_of(const struct entry *entry) {
    return !(entry->flags & IPCRT_PERSISTENT) ? &dead.in_memory
           : entry->flags & DISPOSABLE        ? &dead.expired
                                              : NULL;
}

/* `change` is 1 when a letter starts to wait, and -1 when it stops. */
COLD void dead_letters_count(const struct entry *entry, int change) {
    struct letters *letters = letters_of(entry);
    uint64_t size = entry_size(entry);
    if (!letters) {
        all_queues.dead->counters->kept += (uint64_t)change;
        all_queues.dead->counters->kept_bytes += (uint64_t)change * size;
        return;
    }
    /* In memory, one letter past the bound stays for as long as smaller ones that follow would. */
    if (letters == &dead.in_memory)
        size = MIN(size, MAX_VOLATILE_BYTES / 2 + 1);
    letters->count += (uint64_t)change;
    letters->bytes += (uint64_t)change * size;
    if (change > 0 && entry->state != HELD) {
        PUSH(letters->log, {entry->order, entry->self});
    } else if (change > 0 && letters->passed_held) {
        letters->next = 0;
        letters->passed_held = false;
    }
}

static void letters_compact_log(struct letters *letters) {
    letters->next = letters->compacted = 0;
    for (size_t i = 0; i < letters->log.count; i++)
        if (letter_entry(letters->log.at[i]))
            letters->log.at[letters->compacted++] = letters->log.at[i];
    letters->log.count = letters->compacted;
}

/* As in any queue, a letter larger than `max_bytes` may stay if it is alone. */
static struct entry *letters_excess(struct letters *letters, uint64_t max, uint64_t max_bytes) {
    while (letters->count > max || (letters->count > 1 && letters->bytes > max_bytes)) {
        struct entry *entry = letter_entry(letters->log.at[letters->next]);
        if (entry && entry->state == OFFERED)
            return entry;
        letters->next++;
        if (entry && entry->state == HELD)
            letters->passed_held = true;
        else if (entry && letters_of(entry) == letters)
            return entry;
    }
    if (letters->log.count > 2 * letters->compacted + MIN_COMPACTION)
        letters_compact_log(letters);
    return NULL;
}

/* The oldest letter over a bound, or NULL. The caller drops it, or recalls it if it is OFFERED. */
COLD struct entry *dead_letters_excess(void) {
    struct entry *entry = letters_excess(&dead.in_memory, MAX_VOLATILE, MAX_VOLATILE_BYTES);
    return entry || !dead.bounded
               ? entry
               : letters_excess(&dead.expired, dead.max_expired, dead.max_expired_bytes);
}

void ipcrt_dead_letters_limit(uint64_t max, uint64_t max_bytes) {
    dead.bounded = true;
    dead.max_expired = max;
    dead.max_expired_bytes = max_bytes;
    queue_mark_dirty(all_queues.dead);
}

uint64_t ipcrt_volatile_letter_count(void) { return dead.in_memory.count; }

void dead_letters_deinit(void) {
    free(dead.in_memory.log.at);
    free(dead.expired.log.at);
    memset(&dead, 0, sizeof dead);
}
