/* The bounds on dead letters: the oldest go, and are counted as dropped.
 *
 * Non-persistent letters share one bound, and persistent ones that are DISPOSABLE another. The rest
 * are only counted. A letter that a consumer holds counts nowhere until it comes back. */
#include "model.h"

#define MAX_VOLATILE 100000u
#define MAX_VOLATILE_BYTES (UINT64_C(256) << 20)
#define MIN_WEEDING 1024u

struct letter {
    uint64_t order;
    handle entry;
};

struct letters {
    uint64_t count, bytes;
    ARRAY(struct letter) log; /* as they came, with some that have since left */
    size_t next;              /* in the log: those before it have left, or were held */
    size_t weeded;            /* how many the last weeding left */
    bool passed_held;
};

static struct {
    struct letters in_memory, expired;
    bool bounded; /* false until the configuration is known */
    uint64_t most_expired, most_expired_bytes;
} dead;

/* NULL if it has left. */
static struct entry *letter_entry(struct letter letter) {
    struct entry *entry = entry_find(letter.entry);
    return entry && entry->order == letter.order ? entry : NULL;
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

static void letters_weed(struct letters *letters) {
    letters->next = letters->weeded = 0;
    for (size_t i = 0; i < letters->log.count; i++)
        if (letter_entry(letters->log.at[i]))
            letters->log.at[letters->weeded++] = letters->log.at[i];
    letters->log.count = letters->weeded;
}

/* As in any queue, a letter larger than `most_bytes` may stay if it is alone. */
static void letters_trim(struct letters *letters, uint64_t most, uint64_t most_bytes) {
    while (letters->count > most || (letters->count > 1 && letters->bytes > most_bytes)) {
        struct entry *entry = letter_entry(letters->log.at[letters->next]);
        if (entry && entry->state == OFFERED) {
            feed_recall(entry->feed); /* its reader may have taken enough */
            continue;
        }
        letters->next++;
        if (entry && entry->state == HELD) {
            letters->passed_held = true;
        } else if (entry && letters_of(entry) == letters) {
            core.dead->counters->dropped++;
            entry_throw_away(entry, IPCRT_EVICTED);
        }
    }
    if (letters->log.count > 2 * letters->weeded + MIN_WEEDING)
        letters_weed(letters);
}

COLD void dead_letters_trim(void) {
    letters_trim(&dead.in_memory, MAX_VOLATILE, MAX_VOLATILE_BYTES);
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
