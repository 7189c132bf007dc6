/* Serving a queue: who is admitted, and who is offered what.
 *
 * Prefetching must change no meaning. So a feed's offers are always the best matches that nobody
 * is being handed this instant: they are recalled when a better one turns up, and when another
 * reader asks for one of them. Feeds that are waiting go first, in turn, and get only what they
 * asked for. A feed gets more ahead of time only while it is in nobody's way. */
#include "model.h"

#define MIN_STREAK 3u
#define MAX_HASHED 32u
#define REST_NS (3 * MILLISECONDS)
#define DEEP 8192u
#define DEEP_BYTES (16u << 20)

void queue_reap(struct queue *queue) {
    EACH (struct feed, feed, &queue->stocked, in_stocked) {
        feed_reap(feed);
    }
}

void queue_review_in(struct queue *queue, uint64_t delay_ns) {
    if (!list_linked(&queue->in_review))
        queue->review_ns = core.now_ns + delay_ns;
    list_add(&core.review, &queue->in_review);
}

void feed_join_line(struct feed *feed) {
    dormant_rouse(feed);
    if (!list_linked(&feed->in_line))
        feed->turn = feed->queue->turns++;
    list_add(&feed->queue->line, &feed->in_line);
}

static void recall_overtaken(struct queue *queue) {
    EACH (struct feed, feed, &queue->stocked, in_stocked) {
        struct entry *next = selector_next(&feed->selector, queue);
        if (next && entry_precedes(next, feed_offered(feed, feed->count - 1))) {
            feed->streak /= 2;
            feed_recall(feed);
        }
    }
}

static bool feed_holds_match(const struct feed *feed, const struct selector *selector) {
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
    return feed->count <= feed_demand(feed) && core.now_ns - feed->offered_ns < GRACE_NS;
}

/* Takes back, from other feeds, offers that this one could take. The losers ask again. */
static void feed_claim(struct feed *feed) {
    if (!selector_may_find_more(&feed->selector, feed->queue,
                                feed->count ? feed_offered(feed, 0) : NULL))
        return;
    bool patient = !feed->last_calls.count || feed->queue->settings.ordered;
    EACH (struct feed, other, &feed->queue->stocked, in_stocked) {
        if (other == feed || (being_handed_over(other) && patient) ||
            !feed_holds_match(other, &feed->selector))
            continue;
        feed_recall(other);
        other->streak = feed->streak = 0;
        other->asking = other->hopeful = other->poked = false;
    }
}

/* A suspect is delivered on its own, and so is a deferred victim, since the pool never held it
 * together with what replaced it. */
#define OFFERED_ALONE (SUSPECT | VICTIM)

static bool feed_takes_no_more(const struct feed *feed) {
    return feed->client->broken || (feed->count && (feed_offered(feed, 0)->flags |
                                                    feed_offered(feed, feed->count - 1)->flags) &
                                                       OFFERED_ALONE);
}

/* Returns the entry that it would offer next but for the disk, if any. */
HOT static struct entry *feed_fill(struct feed *feed, uint32_t most) {
    struct queue *queue = feed->queue;
    uint32_t before = feed->count;
    if (queue->settings.acks)
        most = (uint32_t)MIN(most, IPCRT_MAX_UNACKED -
                                       MIN(feed->client->counters->unacked, IPCRT_MAX_UNACKED));
    if (feed_takes_no_more(feed))
        return NULL;
    struct entry *entry, *pending = NULL;
    while (feed->count < most && (entry = selector_next(&feed->selector, queue))) {
        if (UNLIKELY(entry_overdue(entry))) {
            entry_expire(entry);
            continue;
        }
        if (UNLIKELY(!entry->body) && feed_carries(feed, entry)) {
            pack_load(pending = entry);
            break;
        }
        if (UNLIKELY(entry->flags & OFFERED_ALONE))
            most = 1;
        if (feed->count >= most || !feed_offer(feed, entry))
            break;
    }
    if (feed->count > before)
        feed_publish(feed);
    return pending;
}

/* Offers what a waiting reader asks for. Returns whether it has to wait for the disk. */
static bool feed_satisfy(struct feed *feed, uint32_t demand) {
    uint32_t before = feed->count;
    struct entry *pending = feed_fill(feed, demand);
    if (feed->count > before)
        feed->hand_over_ns = core.now_ns + GRACE_NS;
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
    if (core.last_call || (pending && !feed->count))
        return;
    for (size_t i = 0; i < feed->last_calls.count; i++)
        client_status(feed->client, feed->last_calls.at[i], feed->count ? IPCRT_DONE : IPCRT_EMPTY);
    feed->last_calls.count = 0;
}

static bool feed_in_nobodys_way(const struct feed *feed) {
    EACH (struct feed, other, &feed->queue->stocked, in_stocked) {
        if (other != feed && selectors_may_overlap(&feed->selector, &other->selector))
            return false;
    }
    return true;
}

static bool feed_may_lie_dormant(struct feed *feed) {
    struct selector *selector = &feed->selector;
    if (!selector->term || feed->last_calls.count ||
        selector_first(selector, feed->queue, ALL_PRIORITIES))
        return false;
    if (selector_may_find_more(selector, feed->queue, NULL))
        EACH (struct feed, other, &feed->queue->stocked, in_stocked) {
            if (feed_holds_match(other, selector))
                return false;
        }
    return true;
}

static void serve_demand(struct queue *queue, bool reviewing) {
    struct list served;
    list_init(&served);
    bool unsatisfied = false, hungry = dormant_any_wanted(queue), ordered = queue->settings.ordered;
    EACH (struct feed, feed, &queue->line, in_line) {
        if (feed->poked || feed->last_calls.count || ((reviewing || ordered) && feed_demand(feed)))
            feed_claim(feed);
        feed->poked = false;
    }
    recall_overtaken(queue);
    EACH (struct feed, feed, &queue->line, in_line) {
        uint32_t demand = MAX(feed_demand(feed), feed->last_calls.count > 0);
        uint32_t before = feed->count;
        feed->asking = demand;
        if (!demand)
            continue;
        bool pending = (ordered && !feed_in_nobodys_way(feed)) || feed_satisfy(feed, demand);
        answer_last_calls(feed, pending);
        unsatisfied |= !feed->count;
        hungry |= !feed->count && !pending;
        if (feed->count > before)
            list_move(&served, &feed->in_line);
        else if (!feed->count && feed_may_lie_dormant(feed))
            dormant_add(feed);
    }
    EACH (struct feed, feed, &served, in_line) {
        feed->turn = queue->turns++;
        list_move(&queue->line, &feed->in_line);
    }
    if (hungry && !queue->hungry && (queue->saving || queue->resting) &&
        !list_empty(&queue->waiters))
        queue_stir(queue);
    queue->hungry = hungry;
    if (unsatisfied && queue->watched_for_hunger) {
        queue->watched_for_hunger = false;
        PUSH(core.notices, {.kind = IPCRT_READER_WAITING, .subject = queue->number});
    }
    if (unsatisfied)
        EACH (struct feed, feed, &queue->stocked, in_stocked) {
            if (core.now_ns - feed->offered_ns < GRACE_NS)
                queue_review_in(queue, GRACE_NS);
        }
}

static void serve_prefetch(struct queue *queue) {
    EACH (struct feed, feed, &queue->line, in_line) {
        uint32_t window = feed->streak >= MIN_STREAK ? feed->streak : feed->hopeful;
        if (queue->settings.eager)
            window = UINT16_MAX;
        if (feed->selector.header.flags)
            window = MIN(window, MAX_HASHED);
        if (!window && !feed->asking && !feed->last_calls.count)
            list_remove(&feed->in_line);
        else if (feed->count < window && selector_next(&feed->selector, queue) &&
                 feed_in_nobodys_way(feed))
            feed_fill(feed, window);
    }
}

static bool queue_is_deep(const struct queue *queue) {
    return queue->pool.stored >= DEEP || queue->bytes >= DEEP_BYTES;
}

static bool nearly_reaches(uint64_t used, uint64_t max) { return used > max - max / 4; }

static bool queue_is_nearly_full(const struct queue *queue) {
    const struct group *pool = &queue->pool;
    return nearly_reaches((uint64_t)pool->stored + pool->held, pool->blocks_at) ||
           nearly_reaches(queue->bytes + queue->held_bytes,
                          queue->limits.at[IPCRT_BYTES_LIMIT].max);
}

/* Whether anyone could tell that a waiter has been kept from a free place. */
static bool waiters_are_missed(const struct queue *queue) {
    EACH (struct feed, feed, &queue->line, in_line) {
        if (feed->last_calls.count)
            return true;
    }
    return queue->hungry || core.inspecting;
}

/* Waking several senders for each few places costs more than the messages do. So a deep pool that
 * is all but full lets room gather for a moment; its readers have plenty to go on with. */
static void serve_waiters(struct queue *queue) {
    const struct group *pool = &queue->pool;
    queue->resting = !list_empty(&queue->waiters) && core.now_ns - queue->admitted_ns < REST_NS &&
                     queue_is_deep(queue) && queue_is_nearly_full(queue) &&
                     !waiters_are_missed(queue);
    if (queue->resting) {
        queue_review_in(queue, REST_NS);
    } else if (!list_empty(&queue->waiters)) {
        uint32_t before = pool->stored;
        waiters_admit(queue);
        /* One that came alone may be the only sender, which loses nothing by being woken often. */
        if (pool->stored > before + 1)
            queue->admitted_ns = core.now_ns;
    }
}

void queue_serve(struct queue *queue) {
    bool reviewing = list_linked(&queue->in_review) && queue->review_ns <= core.now_ns;
    if (reviewing)
        list_remove(&queue->in_review);
    if (UNLIKELY(queue == core.dead))
        dead_letters_trim();
    serve_waiters(queue);
    serve_demand(queue, reviewing);
    if (UNLIKELY(queue->deferred))
        victims_review(queue);
    if (!list_empty(&queue->waiters))
        waiters_withdraw(queue);
    serve_prefetch(queue);

    core.pressed |= !list_empty(&queue->waiters) && !queue_is_deep(queue);
    queue->counters->depth = queue->pool.stored;
    queue->counters->unacked = queue->pool.held;
    queue->counters->bytes = queue->bytes + queue->held_bytes;
    if (queue->watched && queue->enriched) {
        queue->watched = false;
        PUSH(core.notices, {.kind = IPCRT_QUEUE_CHANGED, .subject = queue->number});
    }
    queue->enriched = false;
    if (queue->bytes < queue->room_at) {
        queue->room_at = 0;
        PUSH(core.notices, {.kind = IPCRT_ROOM});
    }
}
