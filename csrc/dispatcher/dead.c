/* The bounds on dead letters: the oldest go, and are counted as dropped.
 *
 * Non-persistent letters share one bound, and persistent ones that are DISPOSABLE another. The rest
 * are only counted. A letter that a consumer holds counts nowhere until it comes back. */
#include "model.h"

#define MOST_VOLATILE 100000u
#define MOST_VOLATILE_BYTES (UINT64_C(256) << 20)
#define LEAST_WEEDING 1024u

struct letter {
    uint64_t order;
    handle entry;
};

struct letters {
    uint64_t count, bytes;
    ARRAY(struct letter) log; /* as they came, with some that have since left */
    size_t oldest;            /* in the log */
};

static struct {
    struct letters in_memory, expired;
    bool bounded; /* false until the configuration is known */
    uint64_t most_expired, most_expired_bytes;
} dead;

/* NULL if it has left, or is held. */
static struct entry *letter_entry(struct letter letter) {
    struct entry *entry = entry_find(letter.entry);
    return entry && entry->order == letter.order && entry->state != HELD ? entry : NULL;
}

/* NULL if it stays until it is removed. */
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
        core.dead->counters->kept += (uint64_t)change;
        core.dead->counters->kept_bytes += (uint64_t)change * size;
        return;
    }
    /* In memory, one letter past the bound stays for as long as smaller ones that follow would. */
    if (letters == &dead.in_memory)
        size = LESSER(size, MOST_VOLATILE_BYTES / 2 + 1);
    letters->count += (uint64_t)change;
    letters->bytes += (uint64_t)change * size;
    if (change > 0)
        PUSH(letters->log, {entry->order, entry->self});
}

static int compare_letters(const void *a, const void *b) {
    uint64_t of_a = ((const struct letter *)a)->order, of_b = ((const struct letter *)b)->order;
    return (of_a > of_b) - (of_a < of_b);
}

/* A letter that came back from a consumer may be in the log twice, or late. */
static void letters_weed(struct letters *letters) {
    struct letter *log = letters->log.at;
    size_t present = 0, kept = 0;
    for (size_t i = letters->oldest; i < letters->log.count; i++)
        if (letter_entry(log[i]))
            log[present++] = log[i];
    qsort(log, present, sizeof *log, compare_letters);
    for (size_t i = 0; i < present; i++)
        if (!kept || log[kept - 1].order != log[i].order)
            log[kept++] = log[i];
    letters->log.count = kept;
    letters->oldest = 0;
}

/* As in any queue, a letter larger than `most_bytes` may stay if it is alone. */
static void letters_trim(struct letters *letters, uint64_t most, uint64_t most_bytes) {
    while (letters->count > most || (letters->count > 1 && letters->bytes > most_bytes)) {
        struct entry *entry = letter_entry(letters->log.at[letters->oldest]);
        if (entry && entry->state == OFFERED) {
            feed_recall(entry->feed); /* its reader may have taken enough */
            continue;
        }
        letters->oldest++;
        if (entry && letters_of(entry) == letters) {
            core.dead->counters->dropped++;
            entry_throw_away(entry, IPCRT_EVICTED);
        }
    }
    if (letters->log.count > 2 * letters->count + LEAST_WEEDING)
        letters_weed(letters);
}

COLD void dead_letters_trim(void) {
    letters_trim(&dead.in_memory, MOST_VOLATILE, MOST_VOLATILE_BYTES);
    if (dead.bounded)
        letters_trim(&dead.expired, dead.most_expired, dead.most_expired_bytes);
}

void ipcrt_dead_letters_limit(uint64_t most, uint64_t most_bytes) {
    dead.bounded = true;
    dead.most_expired = most;
    dead.most_expired_bytes = most_bytes;
    queue_stir(core.dead);
}

uint64_t ipcrt_volatile_letter_count(void) { return dead.in_memory.count; }

void dead_letters_deinit(void) {
    free(dead.in_memory.log.at);
    free(dead.expired.log.at);
    memset(&dead, 0, sizeof dead);
}
