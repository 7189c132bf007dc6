/* What must hold inside the dispatcher, worked out the slow way from its pools. */
#include "world.h"

#define TICK_NS (9 * MILLISECONDS)

static uint64_t reserved_in(const struct queue *queue, const struct group *group) {
    uint64_t places = 0;
    EACH (struct target, target, &queue->credit.targets, in_credited) {
        places += target->flow->groups[group->kind] == group ? target->route->places : 0;
    }
    return places;
}

/* A deferred victim counts as if it had been taken. */
static bool counts_as_held(const struct entry *entry) {
    return entry->state == HELD || (entry->flags & VICTIM && entry->flow->queue->settings.acks);
}

static bool counts_as_stored(const struct entry *entry) {
    return entry->state != HELD && !(entry->flags & (SYNCHRONOUS | VICTIM));
}

/* Returns whether the group is within its limits. */
static bool check_group(const struct queue *queue, const struct group *group) {
    uint64_t stored = 0, held = 0, staged = 0, members = 0, chained = 0;
    EACH_ENTRY(entry, &queue->pool) {
        if (entry->flow->groups[group->kind] != group)
            continue;
        members++;
        held += counts_as_held(entry);
        stored += counts_as_stored(entry);
        staged += !!(entry->flags & ACK_STAGED);
    }
    EACH_ENTRY(entry, group) {
        struct entry *next = entry_or_null(entry->links[group->kind].next);
        CHECK(entry->flow->groups[group->kind] == group && entry->priority == priority);
        CHECK(!next ||
              (next->order > entry->order && next->links[group->kind].prev == entry->self));
        chained++;
    }
    CHECK(chained == (queue->groups.chained || group->kind == BY_POOL ? members : 0));
    if (group->kind < queue->groups.counted_kinds) {
        CHECK(group->stored == stored && group->held == held);
        CHECK(group->reserved == reserved_in(queue, group));
    } else {
        CHECK(!group->limits.count && !group->stored && !group->held && !group->reserved);
    }
    CHECK(!group->incoming && !group->victims && !group->acked);
    bool within = true;
    for (size_t i = 0; i < group->limits.count; i++) {
        const struct ipcrt_limit *limit = &queue->limits.at[group->limits.at[i]];
        if (limit->strategy < IPCRT_DROP_OLDEST)
            within &= stored + held - staged + group->reserved <= limit->max;
        else if (!queue->kind.durable) /* else a nack can overfill it */
            within &= stored <= limit->max;
    }
    return within;
}

/* Returns whether the queue is within `max_bytes`. */
static bool check_bytes(const struct queue *queue) {
    uint64_t bytes = 0, counted = 0, count = 0, linked = 0;
    EACH_ENTRY(entry, &queue->pool) {
        linked++;
        if (!counts_as_held(entry) && !counts_as_stored(entry))
            continue;
        bytes += entry_size(entry);
        counted += entry->flags & ACK_STAGED ? 0 : entry_size(entry);
        count += !(entry->flags & ACK_STAGED);
    }
    CHECK(queue->contents.count == linked &&
          queue->contents.bytes + queue->contents.held_bytes == bytes);
    CHECK(ipcrt_queue_stored(queue, 0) == queue->pool.stored);
    const struct ipcrt_limit *limit = &queue->limits.at[IPCRT_BYTES_LIMIT];
    return count <= 1 || counted <= limit->max ||
           (limit->strategy >= IPCRT_DROP_OLDEST && queue->kind.durable);
}

/* A synchronous message takes no place, but is counted once it is held. */
static bool hands_over(const struct queue *queue) {
    for (size_t i = 0; i < queue->limits.count; i++)
        if (!queue->limits.at[i].max)
            return queue->kind.durable;
    return false;
}

static void check_kept_letters(void) {
    uint64_t kept = 0, bytes = 0;
    EACH_ENTRY(entry, &all_queues.dead->pool) {
        if (entry->state != HELD && entry->flags & IPCRT_PERSISTENT &&
            entry->outcome != IPCRT_EXPIRED) {
            kept++;
            bytes += entry_size(entry);
        }
    }
    CHECK(all_queues.dead->counters->kept == kept &&
          all_queues.dead->counters->kept_bytes == bytes);
}

void check_counts(void) {
    check_kept_letters();
    for (struct place *place = world.places; place < world.places + QUEUES; place++) {
        struct queue *queue = place->queue;
        bool within = check_bytes(queue);
        for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
            EACH (struct group, group, &queue->groups.by_kind[kind], in_queue) {
                within &= check_group(queue, group);
            }
        CHECK(within || place->overfull);
        uint64_t staged = 0;
        EACH_ENTRY(entry, &queue->pool) { staged += !!(entry->flags & ACK_STAGED); }
        place->overfull &= !within || staged || hands_over(queue);
    }
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        CHECK(!player->app.client || player->app.client->party.at_risk <= ipcrt_volatile_count());
}

static void check_feed(struct feed *feed) {
    struct entry *best = NULL;
    EACH_ENTRY(entry, &feed->queue->pool) {
        if (list_linked(&feed->in_bucket) && (entry->state == READY || entry->state == OFFERED))
            CHECK(!selector_matches(&feed->selector, entry));
        if (entry->state == READY && selector_matches(&feed->selector, entry) &&
            (!best || entry_precedes(entry, best)))
            best = entry;
    }
    struct entry *next = selector_next(&feed->selector, feed->queue);
    CHECK(feed->selector.header.flags & IPCRT_BY_ID ? !next == !best : next == best);
    for (uint32_t i = 0; i < feed->count; i++) {
        struct entry *entry = feed_offered(feed, i);
        CHECK(entry->state == OFFERED && entry->feed == feed && !(entry->flags & STORING));
        CHECK(selector_matches(&feed->selector, entry));
        CHECK(!next || entry_precedes(entry, next));
    }
    CHECK(!best || feed->count || !feed_demand(feed));
    CHECK(!feed->last_calls.count);
}

static void check_waiters(struct queue *queue) {
    uint64_t waiting = 0, blocked = 0;
    EACH (struct item, item, &queue->waiters.line, in_waiters) {
        waiting++;
        blocked += item->blocked;
        CHECK(item->pending->synchronous ||
              (!item->pending->refusal && (item->pending->obstructed_at->waiters.reserving ||
                                           room_make(item->pending, NULL) == BLOCKED)));
    }
    CHECK(queue->waiters.blocked == blocked);
    CHECK(queue->counters->waiting == waiting && (waiting || !queue->waiters.starved));
}

/* With nothing left to do, nobody waits for what is there, and what is due is about to fire. */
void check_at_rest(void) {
    for (struct place *place = world.places; place < world.places + QUEUES; place++) {
        check_waiters(place->queue);
        CHECK(place->counters.depth == place->queue->pool.stored);
        EACH_ENTRY(entry, &place->queue->pool) {
            bool due = (entry->state == DELAYED && entry->due_ns <= clocks.now_ns) ||
                       (entry->state != HELD && entry_overdue(entry));
            CHECK(!due || (entry->flags & TIMED && timers_next_ns() < clocks.now_ns + TICK_NS));
            CHECK(!(entry->flags & VICTIM) ||
                  (entry->state == OFFERED && list_linked(&place->queue->in_review)));
            CHECK(entry->outcome || entry->flags & (IPCRT_PERSISTENT | SYNCHRONOUS | AT_RISK));
        }
    }
    for (struct player *player = world.players; player < world.players + PLAYERS; player++)
        for (unsigned i = 0; i < FEEDS; i++)
            if (player->feeds[i].feed && !player->rogue)
                check_feed(player->feeds[i].feed);
    CHECK(journal_next_ns() == NEVER);
}
