/* Credit: places and bytes set aside for a route, so that its sender need not wait for a status.
 *
 * The sender publishes a record stamped with the grant's epoch, then looks at the epoch again. A
 * recall changes the epoch, then drains the lane. So either the sender sees the change and waits
 * for a status, or the drain sees the record and honours it; and a sender that is stopped at any
 * instruction holds nothing that cannot be taken back. */
#include "app.h"

#define MIN_WINDOW 16u
#define MAX_WINDOW 32768u
#define BUSY_NS (20 * MILLISECONDS)
#define TYPICAL_BYTES 512u

static struct list wanting = {&wanting, &wanting}; /* of routes */

static inline void credit_reserve(struct route *route, int64_t places, int64_t bytes) {
    route->places += (uint32_t)places;
    route->bytes += (uint64_t)bytes;
    for (struct target *target = route->targets; target < route->targets + route->target_count;
         target++) {
        for (enum chain kind = 0; kind < target->flow->queue->groups.counted_kinds; kind++)
            target->flow->groups[kind]->reserved += (uint32_t)places;
        target->flow->queue->credit.bytes += (uint64_t)bytes;
    }
}

void credit_want(struct route *route) {
    if (list_linked(&route->in_wanting))
        return;
    list_add(&wanting, &route->in_wanting);
    for (size_t i = 0; i < route->target_count; i++)
        route->targets[i].flow->queue->credit.wanted_by++;
}

void credit_unwant(struct route *route) {
    if (!list_linked(&route->in_wanting))
        return;
    list_remove(&route->in_wanting);
    for (size_t i = 0; i < route->target_count; i++)
        route->targets[i].flow->queue->credit.wanted_by--;
}

void credit_spend(struct route *route, size_t size) {
    credit_reserve(route, -1, -(int64_t)size);
    credit_want(route);
}

/* Ends the route's epoch, and frees whatever of its credit is unspent. */
void credit_revoke(struct route *route) {
    route->epoch++;
    credit_reserve(route, -(int64_t)route->places, -(int64_t)route->bytes);
    route->granted_places = 0;
    route->in_doubt = route->granted_bytes = route->granted_ns = 0;
    for (size_t i = 0; i < route->target_count; i++)
        list_remove(&route->targets[i].in_credited);
}

/* Leaves some room for the other routes that want credit now, and for whoever comes next. */
static uint64_t share_of(uint64_t max, uint64_t used, uint32_t sharers) {
    return max > used ? (max - used - 1) / (sharers + 1) + 1 : 0;
}

static void credit_narrow(const struct target *target, uint64_t *places, uint64_t *bytes) {
    const struct queue *queue = target->flow->queue;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++) {
        const struct group *group = target->flow->groups[kind];
        uint64_t used = (uint64_t)group->stored + group->held + group->reserved;
        uint32_t sharers = group->references > 1 ? queue->credit.wanted_by : 0;
        *places = MIN(*places, share_of(group->blocks_at, used, sharers));
    }
    if (queue->waiters.batching || queue->waiters.starved || queue->kind.holds_copies)
        *places = 0;
    const struct ipcrt_limit *limit = &queue->limits.at[IPCRT_BYTES_LIMIT];
    if (!limit_waits(limit))
        return;
    uint64_t used = queue->contents.bytes + queue->contents.held_bytes + queue->credit.bytes;
    *bytes = MIN(*bytes, share_of(limit->max, used,
                                  queue->pool.references > 1 ? queue->credit.wanted_by : 0));
    if (queue->waiters.starved || used > limit->max)
        *places = *bytes = 0;
}

static void credit_top_up(struct route *route) {
    uint32_t window = MAX(route->window, MIN_WINDOW);
    uint64_t each = MAX(route->last_size, TYPICAL_BYTES);
    if (route->places > window / 2 && route->bytes > window / 2 * each)
        return;
    bool busy = route->granted_ns && clocks.now_ns - route->granted_ns < BUSY_NS;
    route->window = window = busy ? MIN(window * 2, MAX_WINDOW) : window;
    uint64_t places = window - route->places;
    uint64_t bytes = window * each - MIN(route->bytes, window * each);
    const struct ipcrt_account *account = route->client->account;
    if (account->used >= account->limit)
        return;
    bytes = MIN(bytes, (account->limit - account->used) / 8);
    places = MIN(places, (account->limit - account->used) / 8 / TYPICAL_BYTES);
    for (size_t i = 0; i < route->target_count; i++)
        credit_narrow(&route->targets[i], &places, &bytes);
    if (!places && (!bytes || !route->places))
        return;
    credit_reserve(route, (int64_t)places, (int64_t)bytes);
    for (struct target *target = route->targets; target < route->targets + route->target_count;
         target++)
        list_add(&target->flow->queue->credit.targets, &target->in_credited);
    route->granted_ns = clocks.now_ns;
    /* Both pair with ipcrt_credit_claim. */
    RELEASE(route_grant(route)->bytes, route->granted_bytes += bytes);
    RELEASE(route_grant(route)->places, route->granted_places += (uint32_t)places);
}

/* Waiters have had their turn by now, so what is free is of no use to any of them. */
void credit_grant_all(void) {
    for (struct route *route; (route = FIRST(&wanting, struct route, in_wanting));) {
        credit_top_up(route);
        credit_unwant(route);
    }
}
