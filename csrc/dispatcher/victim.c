/* Dropping a message that a reader is waiting for.
 *
 * A sender can replace a pool's messages faster than a reader wakes or the disk syncs, and then no
 * take would ever succeed. So the victim that is on its way to a waiting reader is *deferred*: it
 * gives up its place and is counted as if that reader had taken it, but stays in the pool, marked
 * VICTIM. It is dropped unless the reader does take it soon. */
#include "model.h"

/* An entry that is not held has no other use for this chain. */
#define IN_DEFERRED BY_HOLDER

/* Whether a reader that has found nothing so far selects this, and not what replaces it. */
static bool victim_is_selected(const struct entry *entry, const struct entry *newcomer) {
    const struct queue *queue = entry->flow->queue;
    if (!queue->hungry || !newcomer || newcomer->flow == entry->flow)
        return false;
    EACH (struct feed, feed, &queue->line, in_line) {
        if (!feed->count && feed_demand(feed) && !selector_matches(&feed->selector, newcomer) &&
            selector_matches(&feed->selector, entry))
            return true;
    }
    return false;
}

bool victim_is_wanted(const struct entry *entry, const struct entry *newcomer) {
    if (entry->state == OFFERED) {
        const struct feed *feed = entry->feed;
        return core.now_ns < feed->hand_over_ns && feed->count <= LOAD(feed->state->demand);
    }
    const struct spool *spool = entry->flow->spool;
    if (spool)
        return entry->flags & STORING && spool_starts_with(spool, entry);
    return entry->state == READY && (entry->wanted_ns || victim_is_selected(entry, newcomer));
}

COLD void victim_defer(struct entry *entry) {
    pool_mark_victim(entry);
    chain_append(&entry->flow->queue->deferred, entry, IN_DEFERRED);
    if (entry->state == READY)
        entry->wanted_ns = entry->flow->spool ? NEVER : 0;
}

COLD void victim_forget(struct entry *entry) {
    chain_remove(&entry->flow->queue->deferred, entry, IN_DEFERRED);
}

/* Until when it may stay. NEVER means that the disk will stir its queue. */
static uint64_t victim_deadline_ns(struct entry *entry) {
    if (entry->state == OFFERED)
        return entry->feed->hand_over_ns;
    uint64_t wanted_ns = entry->wanted_ns;
    if (!entry->flow->spool)
        entry->wanted_ns = 0; /* a reader that still waits says so again at the next serving */
    else if (wanted_ns == NEVER && !(entry->flags & STORING))
        return entry->wanted_ns = core.now_ns + GRACE_NS; /* for the link to pack it */
    return wanted_ns;
}

/* Follows the serving of the queue's waiting readers. */
COLD void victims_review(struct queue *queue) {
    /* Recalling one can end others, so note them all first. */
    ARRAY(struct entry *) unwanted = {0};
    for (struct entry *entry = entry_or_null(queue->deferred); entry;
         entry = entry_or_null(entry->links[IN_DEFERRED].next)) {
        uint64_t deadline_ns = victim_deadline_ns(entry);
        if (deadline_ns == NEVER)
            continue;
        if (core.now_ns < deadline_ns && !core.inspecting)
            queue_review_in(queue, GRACE_NS);
        else
            PUSH(unwanted, entry);
    }
    for (size_t i = 0; i < unwanted.count; i++)
        if (unwanted.at[i]->flags & VICTIM && entry_reclaim(unwanted.at[i]))
            entry_drop(unwanted.at[i]);
    free(unwanted.at);
}
