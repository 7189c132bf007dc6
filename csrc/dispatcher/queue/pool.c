/* The order and the counts of a queue's entries.
 *
 * An entry stays chained in its place, whatever its state, from admission until it is gone for
 * good. Only the pool's own chains are always kept: the others are built when a limit or a selector
 * first needs them, so that a plain stream does not pay for them. */
#include "queue.h"

static void link_to_group(struct group *group, struct entry *entry, enum chain kind) {
    unsigned priority = entry->priority;
    chain_append(&group->first[priority], entry, kind);
    if (!group->fresh[priority])
        group->fresh[priority] = entry->self;
    group->filled |= 1u << priority;
    group->fresh_priorities |= 1u << priority;
}

static void unlink_from_group(struct group *group, struct entry *entry, enum chain kind) {
    unsigned priority = entry->priority;
    if (group->fresh[priority] == entry->self)
        group->fresh[priority] = entry->links[kind].next;
    chain_remove(&group->first[priority], entry, kind);
    if (!group->first[priority])
        group->filled &= ~(1u << priority);
}

static unsigned chained_kinds(const struct queue *queue) {
    return queue->groups.chained ? GROUP_KINDS : 1;
}

static struct hash_index *index_of(struct queue *queue, enum chain chain) {
    return chain == BY_ID ? &queue->index.by_id : &queue->index.by_correlation;
}

/* NULL if the entry has no place in that index. */
static handle *index_bucket(struct entry *entry, enum chain chain) {
    struct hash_index *index = index_of(entry->flow->queue, chain);
    if (LIKELY(!index->buckets) || (chain == BY_CORRELATION && !entry->correlation))
        return NULL;
    uint64_t hash = chain == BY_ID ? hash_mix(entry->flow->origin->id_prefix, entry->serial)
                                   : hash_mix(entry->correlation, entry->priority);
    return &index->buckets[hash & (index->capacity - 1)];
}

static void index_add(struct entry *entry, enum chain chain) {
    handle *bucket = index_bucket(entry, chain);
    if (bucket)
        chain_append(bucket, entry, chain);
}

static void index_remove(struct entry *entry, enum chain chain) {
    handle *bucket = index_bucket(entry, chain);
    if (bucket)
        chain_remove(bucket, entry, chain);
}

/* The first entry of the bucket for `hash`, in an index that is built or grown if need be. */
struct entry *pool_bucket(struct queue *queue, enum chain chain, uint64_t hash) {
    struct hash_index *index = index_of(queue, chain);
    if (!index->buckets || index->capacity < queue->contents.count / 2) {
        for (index->capacity = 64; index->capacity < queue->contents.count / 2;)
            index->capacity *= 2;
        free(index->buckets);
        index->buckets = must(calloc(index->capacity, sizeof(handle)));
        EACH_IN_POOL (entry, queue) {
            index_add(entry, chain);
        }
    }
    return entry_or_null(index->buckets[hash & (index->capacity - 1)]);
}

void pool_group(struct queue *queue) {
    if (queue->groups.chained)
        return;
    queue->groups.chained = true;
    EACH_IN_POOL (entry, queue) {
        for (enum chain kind = 1; kind < GROUP_KINDS; kind++)
            link_to_group(entry->flow->groups[kind], entry, kind);
    }
}

/* There must be no credit out. */
void pool_count_groups(struct queue *queue) {
    if (queue->groups.counted_kinds == GROUP_KINDS)
        return;
    queue->groups.counted_kinds = GROUP_KINDS;
    EACH_IN_POOL (entry, queue) {
        for (enum chain kind = 1; kind < GROUP_KINDS && !(entry->flags & SYNCHRONOUS); kind++) {
            struct group *group = entry->flow->groups[kind];
            if (entry->flags & VICTIM)
                group->held += queue->settings.acks;
            else
                ++*(entry->state == HELD ? &group->held : &group->stored);
        }
    }
}

COLD static void pool_tally(const struct entry *entry, int stored) {
    if (stored && entry->outcome)
        dead_letters_count(entry, stored);
    if (!entry_is_report(entry))
        return;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        entry->flow->groups[kind]->reports += (uint32_t)stored;
    entry->flow->queue->contents.report_bytes += (uint64_t)stored * entry_size(entry);
}

/* Both changes are -1, 0 or 1. */
static inline void pool_count(struct entry *entry, int stored, int held) {
    struct queue *queue = entry->flow->queue;
    queue_mark_dirty(queue);
    if (UNLIKELY(entry->flags & SYNCHRONOUS))
        return;
    if (UNLIKELY(entry->flow->tallied))
        pool_tally(entry, stored);
    queue->pool.stored += (uint32_t)stored;
    queue->pool.held += (uint32_t)held;
    for (enum chain kind = 1; kind < queue->groups.counted_kinds; kind++) {
        entry->flow->groups[kind]->stored += (uint32_t)stored;
        entry->flow->groups[kind]->held += (uint32_t)held;
    }
    queue->contents.stored_at[entry->priority] += (uint32_t)stored;
    queue->contents.bytes += (uint64_t)stored * entry_size(entry);
    queue->contents.held_bytes += (uint64_t)held * entry_size(entry);
}

/* A deferred victim is counted as it would be once taken. */
COLD void pool_defer_victim(struct entry *entry) {
    pool_count(entry, -1, entry->flow->queue->settings.acks);
    entry->flags |= VICTIM;
    chain_append(&entry->flow->queue->contents.deferred, entry, IN_DEFERRED);
    if (entry->state == READY)
        entry->wanted_ns = 0;
}

/* Takes an entry that is not held out of the counts. */
static inline void pool_uncount(struct entry *entry) {
    if (LIKELY(!(entry->flags & VICTIM))) {
        pool_count(entry, -1, 0);
        return;
    }
    chain_remove(&entry->flow->queue->contents.deferred, entry, IN_DEFERRED);
    entry->flags &= ~VICTIM;
    pool_count(entry, 0, -entry->flow->queue->settings.acks);
}

/* The entry goes last, so its `order` must be the highest. */
void pool_insert(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    entry->state = READY;
    entry->wanted_ns = 0;
    link_to_group(&queue->pool, entry, BY_POOL);
    if (queue->groups.chained)
        for (enum chain kind = 1; kind < GROUP_KINDS; kind++)
            link_to_group(entry->flow->groups[kind], entry, kind);
    index_add(entry, BY_ID);
    index_add(entry, BY_CORRELATION);
    if (queue->kind.inserted)
        queue->kind.inserted(entry);
    queue->contents.count++;
    pool_count(entry, 1, 0);
    on_entry_ready(entry);
    if (entry->expires_ns)
        timer_set(entry);
}

static void holder_forget(struct entry *entry) {
    chain_remove(&entry->holder->held, entry, BY_HOLDER);
    entry->holder->counters->unacked--;
}

void pool_remove(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    if (entry->state == HELD) {
        holder_forget(entry);
        pool_count(entry, 0, -1);
    } else {
        pool_uncount(entry);
    }
    unlink_from_group(&queue->pool, entry, BY_POOL);
    if (queue->groups.chained)
        for (enum chain kind = 1; kind < GROUP_KINDS; kind++)
            unlink_from_group(entry->flow->groups[kind], entry, kind);
    index_remove(entry, BY_ID);
    index_remove(entry, BY_CORRELATION);
    if (queue->kind.removed)
        queue->kind.removed(entry);
    queue->contents.count--;
    timer_clear(entry);
    entry->state = OUTSIDE;
}

void pool_hold(struct entry *entry, struct party *holder) {
    pool_uncount(entry);
    entry->flags &= ~SYNCHRONOUS;
    pool_count(entry, 0, 1);
    timer_clear(entry);
    entry->state = HELD;
    entry->holder = holder;
    chain_append(&holder->held, entry, BY_HOLDER);
    holder->counters->unacked++;
}

/* Leaves it DELAYED, with no timer. */
void pool_unhold(struct entry *entry) {
    holder_forget(entry);
    pool_count(entry, 1, -1);
    entry->state = DELAYED;
}

void pool_make_ready(struct entry *entry) {
    entry->state = READY;
    entry->wanted_ns = 0;
    for (enum chain kind = 0; kind < chained_kinds(entry->flow->queue); kind++) {
        struct group *group = entry->flow->groups[kind];
        handle *fresh = &group->fresh[entry->priority];
        if (!*fresh || entry->order < entry_at(*fresh)->order)
            *fresh = entry->self;
        group->fresh_priorities |= 1u << entry->priority;
    }
    on_entry_ready(entry);
    queue_mark_dirty(entry->flow->queue);
}

/* `priorities` has a bit for each that is to be looked at. */
struct entry *pool_first_ready(struct group *group, unsigned priorities) {
    while (group->fresh_priorities & priorities) {
        unsigned priority = top_priority(group->fresh_priorities & priorities);
        for (handle *fresh = &group->fresh[priority]; *fresh;) {
            struct entry *entry = entry_at(*fresh);
            if (entry->state == READY)
                return entry;
            *fresh = entry->links[group->kind].next;
        }
        group->fresh_priorities &= ~(1u << priority);
    }
    return NULL;
}
