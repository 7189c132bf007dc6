/* Making and freeing queues, and reading their counts. A deleted queue stays, nameless, until the
 * messages that consumers hold from it are acknowledged or returned. */
#include "queue.h"

#define MAX_OVER_SIZE 100000u

struct all_queues all_queues;

void queues_init(void) {
    all_queues = (struct all_queues){.next_order = 1};
    list_init(&all_queues.dirty);
    list_init(&all_queues.review);
}

struct queue *queue_new(const struct queue_kind *kind, uint64_t number, const char *name,
                        struct ipcrt_queue_counters *counters) {
    struct queue *queue = must(calloc(1, sizeof *queue + strlen(name) + 1));
    strcpy(queue->name, name);
    queue->kind = *kind;
    queue->number = number;
    queue->counters = counters;
    queue->references = queue->groups.counted_kinds = 1;
    queue->pool.sender = queue->pool.type = "";
    for (enum chain chain = 0; chain < GROUP_KINDS; chain++)
        list_init(&queue->groups.by_kind[chain]);
    list_add(&queue->groups.by_kind[BY_POOL], &queue->pool.in_queue);
    table_add(&all_queues.by_name, &queue->node, queue->name, strlen(name));

    return queue;
}

bool ipcrt_queue_overrun(const struct queue *queue) {
    uint64_t size = queue->limits.at[IPCRT_SIZE_LIMIT].max;
    if (size <= UINT32_MAX)
        return queue->pool.stored >= size + MAX_OVER_SIZE;
    return queue->drops && queue->pool.reports >= MAX_OVER_SIZE;
}

void queue_release(struct queue *queue) {
    if (--queue->references)
        return;
    list_remove(&queue->in_dirty);
    list_remove(&queue->in_review);

    free(queue->pool.limits.at);
    free(queue->limits.at);
    free(queue->index.by_id.buckets);
    free(queue->index.by_correlation.buckets);
    free(queue);
}

uint64_t ipcrt_queue_bytes(const struct queue *queue) { return queue->contents.bytes; }

uint64_t ipcrt_queue_stored(const struct queue *queue, unsigned min_priority) {
    uint64_t count = 0;
    for (unsigned priority = min_priority; priority < IPCRT_PRIORITIES; priority++)
        count += queue->contents.stored_at[priority];
    return count;
}

uint64_t ipcrt_queue_arrivals(const struct queue *queue, unsigned min_priority) {
    uint64_t count = 0;
    for (unsigned priority = min_priority; priority < IPCRT_PRIORITIES; priority++)
        count += queue->contents.arrivals_at[priority];
    return count;
}

void queue_review_in(struct queue *queue, uint64_t delay_ns) {
    if (!list_linked(&queue->in_review))
        queue->review_ns = clocks.now_ns + delay_ns;
    list_add(&all_queues.review, &queue->in_review);
}

bool ipcrt_queue_is_durable(const struct queue *queue) { return queue->kind.durable; }
