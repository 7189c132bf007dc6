/* Flows: one origin's messages in one queue. A flow lasts as long as a route or an entry refers to
 * it, and keeps its queue, origin and groups alive. */
#include "queue.h"

struct flow *flow_acquire(struct queue *queue, struct origin *origin) {
    EACH (struct flow, flow, &origin->flows, in_origin) {
        if (flow->queue == queue) {
            flow->references++;
            return flow;
        }
    }
    struct flow *flow = NEW(struct flow);
    *flow = (struct flow){.queue = queue, .origin = origin, .references = 1};
    flow->tallied = origin->reports || queue == all_queues.dead;
    queue->references++;
    origin->references++;
    list_add(&origin->flows, &flow->in_origin);
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        flow->groups[kind] = group_acquire(queue, kind, origin);
    if (queue->kind.flow_opened)
        queue->kind.flow_opened(flow);
    return flow;
}

COLD static void flow_free(struct flow *flow) {
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        group_release(flow->queue, flow->groups[kind]);
    if (flow->queue->kind.flow_closed)
        flow->queue->kind.flow_closed(flow);
    list_remove(&flow->in_origin);
    ipcrt_origin_release(flow->origin);
    queue_release(flow->queue);
    free(flow);
}

void flow_release(struct flow *flow) {
    if (UNLIKELY(--flow->references == 0))
        flow_free(flow);
}
