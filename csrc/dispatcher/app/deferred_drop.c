/* Dropping a message that a reader is waiting for.
 *
 * A sender can replace a pool's messages faster than a reader wakes or the disk syncs, and then no
 * take would ever succeed. So the victim that is on its way to a waiting reader is *deferred*: it
 * gives up its place and is counted as if that reader had taken it, but stays in the pool, marked
 * VICTIM. It is dropped unless the reader does take it soon. */
#include "app.h"

/* Whether a reader that has found nothing so far selects the entry, and not the newcomer. */
static bool victim_is_selected(const struct entry *entry, const struct entry *newcomer) {
    const struct queue *queue = entry->flow->queue;
    if (!queue->readers.waiting || !newcomer || newcomer->flow == entry->flow)
        return false;
    EACH (struct feed, feed, &queue->readers.line, in_line) {
        if (!feed->count && feed_demand(feed) && !selector_matches(&feed->selector, newcomer) &&
            selector_matches(&feed->selector, entry))
            return true;
    }
    return false;
}

bool victim_is_wanted(const struct entry *entry, const struct entry *newcomer) {
    if (entry->state == OFFERED) {
        const struct feed *feed = entry->feed;
        return clocks.now_ns < feed->grace_until_ns && feed->count <= LOAD(feed->state->demand);
    }
    if (entry->flow->queue->kind.victim_is_wanted)
        return entry->flow->queue->kind.victim_is_wanted(entry);
    return entry->state == READY && (entry->wanted_ns || victim_is_selected(entry, newcomer));
}

/* Until when a deferred victim may stay. NEVER means that the disk will mark its queue dirty. */
static uint64_t victim_deadline_ns(struct entry *entry) {
    if (entry->state == OFFERED)
        return entry->feed->grace_until_ns;
    if (entry->flow->queue->kind.victim_deadline_ns)
        return entry->flow->queue->kind.victim_deadline_ns(entry);
    uint64_t wanted_ns = entry->wanted_ns;
    entry->wanted_ns = 0; /* a reader that still waits says so again at the next serving */
    return wanted_ns;
}

/* Drops the deferred victims whose time is up. The queue's waiting readers are served first. */
COLD void victims_review(struct queue *queue) {
    /* Recalling one victim can end others, so note them all first. */
    ARRAY(struct entry *) unwanted = {0};
    for (struct entry *entry = entry_or_null(queue->contents.deferred); entry;
         entry = entry_or_null(entry->links[IN_DEFERRED].next)) {
        uint64_t deadline_ns = victim_deadline_ns(entry);
        if (deadline_ns == NEVER)
            continue;
        if (clocks.now_ns < deadline_ns && !this_pass.inspecting)
            queue_review_in(queue, GRACE_NS);
        else
            PUSH(unwanted, entry);
    }
    for (size_t i = 0; i < unwanted.count; i++)
        if (unwanted.at[i]->flags & VICTIM && entry_reclaim(unwanted.at[i]))
            entry_drop(unwanted.at[i]);
    free(unwanted.at);
}
