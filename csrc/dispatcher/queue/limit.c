/* Limits: which of a queue's limits apply to a group or a flow. app/room.c enforces them.
 *
 * A limit with an exact sender or type overrides one with a pattern there. `max_bytes` and `size`
 * apply to the whole pool. */
#include "queue.h"

static bool limit_covers(const struct ipcrt_limit *limit, const struct group *group) {
    enum chain kind = (*limit->sender ? BY_SENDER : 0) | (*limit->type ? BY_TYPE : 0);
    return kind == group->kind && ipcrt_pattern_match(limit->sender, group->sender) &&
           ipcrt_pattern_match(limit->type, group->type);
}

static unsigned limit_exactness(const struct ipcrt_limit *limit) {
    return (strchr(limit->sender, '*') ? 0 : 1) | (strchr(limit->type, '*') ? 0 : 2);
}

void limits_choose(struct queue *queue, struct group *group) {
    /* For each exactness, the set of those that a limit with it overrides. */
    static const unsigned overrides[] = {0, 1, 1, 7};
    unsigned overridden = 0;
    for (size_t i = IPCRT_SIZE_LIMIT; i < queue->limits.count; i++)
        if (limit_covers(&queue->limits.at[i], group))
            overridden |= overrides[limit_exactness(&queue->limits.at[i])];
    group->limits.count = 0;
    group->blocks_at = group->drops_at = UINT64_MAX;
    for (size_t i = IPCRT_SIZE_LIMIT; i < queue->limits.count; i++) {
        const struct ipcrt_limit *limit = &queue->limits.at[i];
        if (!limit_covers(limit, group) || overridden >> limit_exactness(limit) & 1)
            continue;
        PUSH(group->limits, (uint16_t)i);
        if (limit_waits(limit) || limit->max == 0) /* a hand-over always waits */
            group->blocks_at = MIN(group->blocks_at, limit->max);
        if (limit_drops(limit))
            group->drops_at = MIN(group->drops_at, limit->max);
    }
}

void limits_set(struct queue *queue, const struct ipcrt_limit *limits, size_t count) {
    queue->limits.count = 0;
    memcpy(EXTEND(queue->limits, count), limits, count * sizeof *limits);
    queue->drops = false;
    for (size_t i = 0; i < count; i++)
        queue->drops |= limit_drops(&limits[i]);
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        EACH (struct group, group, &queue->groups.by_kind[kind], in_queue) {
            limits_choose(queue, group);
        }
}

/* Steps from the narrowest limit to the widest, ending with `max_bytes`. */
bool limit_next_bound(struct bound *bound, const struct flow *flow) {
    if (bound->limit && bound->number == IPCRT_BYTES_LIMIT)
        return false;
    while (bound->kinds_left && bound->index == flow->groups[bound->kinds_left - 1]->limits.count) {
        bound->kinds_left--;
        bound->index = 0;
    }
    bound->group = flow->groups[bound->kinds_left ? bound->kinds_left - 1 : BY_POOL];
    bound->number = bound->kinds_left ? bound->group->limits.at[bound->index++] : IPCRT_BYTES_LIMIT;
    bound->limit = &bound->queue->limits.at[bound->number];
    return true;
}

unsigned limit_of_zero(const struct flow *flow) {
    EACH_BOUND (bound, flow) {
        if (bound.limit->max == 0)
            return bound.number;
    }
    return IPCRT_NO_LIMIT;
}

bool limit_may_drop(const struct flow *flow) {
    EACH_BOUND (bound, flow) {
        if (limit_drops(bound.limit))
            return true;
    }
    return false;
}
