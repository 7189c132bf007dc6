/* Feeds that wait for something particular, set aside so that other messages cost them nothing.
 *
 * A dormant feed has no match that is READY or OFFERED. It is filed under one exact term of its
 * selector, and goes back to its place in the line when an entry with that term becomes READY. */
#include "app.h"

static struct list dormant_buckets[4096];

void dormant_init(void) {
    for (size_t i = 0; i < COUNT_OF(dormant_buckets); i++)
        list_init(&dormant_buckets[i]);
}

static struct list *dormant_bucket(const struct queue *queue, uint64_t term) {
    return &dormant_buckets[hash_mix(queue->number, term) % COUNT_OF(dormant_buckets)];
}

void dormant_add(struct feed *feed) {
    list_move(&feed->queue->readers.dormant, &feed->in_line);
    /* Latest first, so that each one woken finds its place at the front of the line. */
    list_add(dormant_bucket(feed->queue, feed->selector.term)->next, &feed->in_bucket);
}

void dormant_wake(struct feed *feed) {
    if (!list_linked(&feed->in_bucket))
        return;
    list_remove(&feed->in_bucket);
    struct list *line = &feed->queue->readers.line, *behind = line->next;
    while (behind != line && container_of(behind, struct feed, in_line)->turn < feed->turn)
        behind = behind->next;
    list_move(behind, &feed->in_line);
}

COLD static void dormant_wake_for(const struct entry *entry) {
    const struct flow *flow = entry->flow;
    uint64_t terms[] = {flow->groups[BY_TYPE]->node.hash, flow->groups[BY_SENDER]->node.hash,
                        hash_mix(flow->origin->id_prefix, entry->serial), entry->correlation};
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        struct list *bucket = dormant_bucket(flow->queue, terms[i]);
        EACH (struct feed, feed, bucket, in_bucket) {
            if (feed->queue == flow->queue && feed->selector.term == terms[i])
                dormant_wake(feed);
        }
    }
}

void on_entry_ready(const struct entry *entry) {
    if (UNLIKELY(!list_empty(&entry->flow->queue->readers.dormant)))
        dormant_wake_for(entry);
}

/* Whether an app still waits on a dormant feed. Feeds that nobody waits on are woken on the way. */
bool dormant_any_wanted(struct queue *queue) {
    EACH (struct feed, feed, &queue->readers.dormant, in_line) {
        if (feed_demand(feed))
            return true;
        dormant_wake(feed);
    }
    return false;
}
