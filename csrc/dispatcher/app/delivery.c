/* Serving a queue: who is admitted, and who is offered what.
 *
 * Prefetching must change no meaning. So a feed's offers are always the best matches that nobody is
 * being handed this instant: they are recalled when a better one turns up, and when another reader
 * asks for one of them. Feeds that are waiting go first, in turn, and get only what they asked for.
 * A feed gets more ahead of time only while no other feed with offers could want the same
 * messages. */
#include "../store/store.h"
#include "app.h"

#define MIN_STREAK 3u
#define MAX_HASHED 32u
#define BATCHING_NS (3 * MILLISECONDS)
#define DEEP 8192u
#define DEEP_BYTES (16u << 20)

static void recall_overtaken(struct queue *queue) {
    EACH (struct feed, feed, &queue->readers.offering, in_offering) {
        struct entry *next = selector_next(&feed->selector, queue);
        if (next && entry_precedes(next, feed_offered(feed, feed->count - 1))) {
            feed->streak /= 2;
            feed_recall(feed);
        }
    }
}

static bool offers_match(const struct feed *feed, const struct selector *selector) {
    if (!selectors_may_overlap(&feed->selector, selector))
        return false;
    const struct flow *refused = NULL;
    for (uint32_t i = 0; i < feed->count; i++) {
        const struct entry *entry = feed_offered(feed, i);
        if (entry->flow != refused && selector_matches(selector, entry))
            return true;
        refused = selector->header.flags ? NULL : entry->flow;
    }
    return false;
}

static bool being_handed_over(const struct feed *feed) {
    return feed->count <= feed_demand(feed) && clocks.now_ns - feed->offered_ns < GRACE_NS;
}

/* Takes back, from other feeds, offers that this one could take. The losers ask again. */
static void claim_offers(struct feed *feed) {
    if (!selector_may_find_more(&feed->selector, feed->queue,
                                feed->count ? feed_offered(feed, 0) : NULL))
        return;
    bool may_wait = !feed->last_calls.count || feed->queue->kind.ordered;
    EACH (struct feed, other, &feed->queue->readers.offering, in_offering) {
        if (other == feed || (being_handed_over(other) && may_wait) ||
            !offers_match(other, &feed->selector))
            continue;
        feed_recall(other);
        other->streak = feed->streak = 0;
        other->reader = READER_IDLE;
    }
}

/* A suspect is delivered on its own, and so is a deferred victim, since the pool never held it
 * together with what replaced it. */
#define OFFERED_ALONE (SUSPECT | VICTIM)

static bool takes_no_more(const struct feed *feed) {
    return feed->client->broken || (feed->count && (feed_offered(feed, 0)->flags |
                                                    feed_offered(feed, feed->count - 1)->flags) &
                                                       OFFERED_ALONE);
}

/* Offers up to `max` entries. Returns the next one if its body must first come from the disk. */
HOT static struct entry *offer_up_to(struct feed *feed, uint32_t max) {
    struct queue *queue = feed->queue;
    uint32_t before = feed->count;
    if (queue->settings.acks)
        max = (uint32_t)MIN(max, IPCRT_MAX_UNACKED -
                                     MIN(feed->client->party.counters->unacked, IPCRT_MAX_UNACKED));
    if (takes_no_more(feed))
        return NULL;
    struct entry *entry, *pending = NULL;
    while (feed->count < max && (entry = selector_next(&feed->selector, queue))) {
        if (UNLIKELY(entry_overdue(entry))) {
            entry_expire(entry);
            continue;
        }
        if (UNLIKELY(!entry->body) && feed_carries(feed, entry)) {
            pack_load(pending = entry);
            break;
        }
        if (UNLIKELY(entry->flags & OFFERED_ALONE))
            max = 1;
        if (feed->count >= max || !feed_offer(feed, entry))
            break;
    }
    if (feed->count > before)
        feed_publish(feed);
    return pending;
}

/* Offers what a waiting reader asks for. Returns whether it has to wait for the disk. */
static bool meet_demand(struct feed *feed, uint32_t demand) {
    uint32_t before = feed->count;
    struct entry *pending = offer_up_to(feed, demand);
    if (feed->count > before)
        feed->grace_until_ns = clocks.now_ns + GRACE_NS;
    if (feed->count)
        return false;
    if (!pending && (pending = selector_first(&feed->selector, feed->queue, ALL_PRIORITIES)) &&
        !(pending->flags & STORING))
        return false;
    if (pending)
        pending->wanted_ns = NEVER;
    return pending;
}

static void answer_last_calls(struct feed *feed, bool pending) {
    if (this_pass.last_call || (pending && !feed->count))
        return;
    for (size_t i = 0; i < feed->last_calls.count; i++)
        client_status(feed->client, feed->last_calls.at[i], feed->count ? IPCRT_DONE : IPCRT_EMPTY);
    feed->last_calls.count = 0;
}

static bool overlaps_no_other(const struct feed *feed) {
    EACH (struct feed, other, &feed->queue->readers.offering, in_offering) {
        if (other != feed && selectors_may_overlap(&feed->selector, &other->selector))
            return false;
    }
    return true;
}

static bool may_be_dormant(struct feed *feed) {
    struct selector *selector = &feed->selector;
    if (!selector->term || feed->last_calls.count ||
        selector_first(selector, feed->queue, ALL_PRIORITIES))
        return false;
    if (selector_may_find_more(selector, feed->queue, NULL))
        EACH (struct feed, other, &feed->queue->readers.offering, in_offering) {
            if (offers_match(other, selector))
                return false;
        }
    return true;
}

static void serve_demand(struct queue *queue, bool reviewing) {
    struct list served;
    list_init(&served);
    bool unsatisfied = false, reader_waiting = dormant_any_wanted(queue),
         ordered = queue->kind.ordered;
    EACH (struct feed, feed, &queue->readers.line, in_line) {
        if (feed->reader & READER_JUST_ASKED || feed->last_calls.count ||
            ((reviewing || ordered) && feed_demand(feed)))
            claim_offers(feed);
        feed->reader &= ~READER_JUST_ASKED;
    }
    recall_overtaken(queue);
    EACH (struct feed, feed, &queue->readers.line, in_line) {
        uint32_t demand = MAX(feed_demand(feed), feed->last_calls.count > 0);
        uint32_t before = feed->count;
        feed->reader = demand ? feed->reader | READER_WAITS : feed->reader & ~READER_WAITS;
        if (!demand)
            continue;
        bool pending = (ordered && !overlaps_no_other(feed)) || meet_demand(feed, demand);
        answer_last_calls(feed, pending);
        unsatisfied |= !feed->count;
        reader_waiting |= !feed->count && !pending;
        if (feed->count > before)
            list_move(&served, &feed->in_line);
        else if (!feed->count && may_be_dormant(feed))
            dormant_add(feed);
    }
    EACH (struct feed, feed, &served, in_line) {
        feed->turn = queue->readers.turns++;
        list_move(&queue->readers.line, &feed->in_line);
    }
    if (reader_waiting && !queue->readers.waiting &&
        (queue->waiters.reserving || queue->waiters.batching) && !list_empty(&queue->waiters.line))
        queue_mark_dirty(queue);
    queue->readers.waiting = reader_waiting;
    if (unsatisfied && queue->watch.for_reader) {
        queue->watch.for_reader = false;
        NOTIFY(.kind = IPCRT_READER_WAITING, .subject = queue->number);
    }
    if (unsatisfied)
        EACH (struct feed, feed, &queue->readers.offering, in_offering) {
            if (clocks.now_ns - feed->offered_ns < GRACE_NS)
                queue_review_in(queue, GRACE_NS);
        }
}

static void serve_prefetch(struct queue *queue) {
    EACH (struct feed, feed, &queue->readers.line, in_line) {
        uint32_t window =
            feed->streak >= MIN_STREAK ? feed->streak : !!(feed->reader & READER_EXPECTED);
        if (queue->kind.eager)
            window = UINT16_MAX;
        if (feed->selector.header.flags)
            window = MIN(window, MAX_HASHED);
        if (!window && !(feed->reader & READER_WAITS) && !feed->last_calls.count)
            list_remove(&feed->in_line);
        else if (feed->count < window && selector_next(&feed->selector, queue) &&
                 overlaps_no_other(feed))
            offer_up_to(feed, window);
    }
}

static bool is_deep(const struct queue *queue) {
    return queue->pool.stored >= DEEP || queue->contents.bytes >= DEEP_BYTES;
}

static bool nearly_reaches(uint64_t used, uint64_t max) { return used > max - max / 4; }

static bool is_nearly_full(const struct queue *queue) {
    const struct group *pool = &queue->pool;
    return nearly_reaches((uint64_t)pool->stored + pool->held, pool->blocks_at) ||
           nearly_reaches(queue->contents.bytes + queue->contents.held_bytes,
                          queue->limits.at[IPCRT_BYTES_LIMIT].max);
}

/* Whether anyone could tell that a waiter has been kept from a free place. */
static bool batching_would_show(const struct queue *queue) {
    EACH (struct feed, feed, &queue->readers.line, in_line) {
        if (feed->last_calls.count)
            return true;
    }
    return queue->readers.waiting || this_pass.inspecting;
}

/* Waking several senders for each few places costs more than the messages do. So a deep pool that
 * is all but full lets room gather for a moment; its readers have plenty to go on with. */
static void serve_waiters(struct queue *queue) {
    const struct group *pool = &queue->pool;
    queue->waiters.batching = !list_empty(&queue->waiters.line) &&
                              clocks.now_ns - queue->waiters.admitted_ns < BATCHING_NS &&
                              is_deep(queue) && is_nearly_full(queue) &&
                              !batching_would_show(queue);
    if (queue->waiters.batching) {
        queue_review_in(queue, BATCHING_NS);
    } else if (!list_empty(&queue->waiters.line)) {
        uint32_t before = pool->stored;
        waiters_admit(queue);
        /* A waiter that was admitted alone may be the only sender, which loses nothing by being
         * woken often. */
        if (pool->stored > before + 1)
            queue->waiters.admitted_ns = clocks.now_ns;
    }
}

COLD static void trim_dead_letters(struct queue *queue) {
    for (struct entry *entry; (entry = dead_letters_excess());) {
        if (entry->state == OFFERED) {
            feed_recall(entry->feed); /* its reader may have taken enough */
            continue;
        }
        queue->counters->dropped++;
        entry_throw_away(entry, IPCRT_EVICTED);
    }
}

void delivery_serve(struct queue *queue) {
    bool reviewing = list_linked(&queue->in_review) && queue->review_ns <= clocks.now_ns;
    if (reviewing)
        list_remove(&queue->in_review);
    if (UNLIKELY(queue == all_queues.dead))
        trim_dead_letters(queue);
    serve_waiters(queue);
    serve_demand(queue, reviewing);
    if (UNLIKELY(queue->contents.deferred))
        victims_review(queue);
    if (!list_empty(&queue->waiters.line))
        waiters_withdraw(queue);
    serve_prefetch(queue);

    this_pass.senders_blocked |= !list_empty(&queue->waiters.line) && !is_deep(queue);
    queue->counters->depth = queue->pool.stored;
    queue->counters->unacked = queue->pool.held;
    queue->counters->bytes = queue->contents.bytes + queue->contents.held_bytes;
    if (queue->watch.for_message && queue->contents.gained) {
        queue->watch.for_message = false;
        NOTIFY(.kind = IPCRT_QUEUE_CHANGED, .subject = queue->number);
    }
    queue->contents.gained = false;
    if (queue->contents.bytes < queue->watch.for_room_below) {
        queue->watch.for_room_below = 0;
        NOTIFY(.kind = IPCRT_ROOM);
    }
}

void ipcrt_queue_watch(struct queue *queue) { queue->watch.for_message = true; }

void ipcrt_queue_watch_for_reader(struct queue *queue) {
    queue->watch.for_reader = true;
    queue_mark_dirty(queue);
}

void ipcrt_queue_watch_for_room(struct queue *queue, uint64_t bytes) {
    queue->watch.for_room_below = bytes;
}
