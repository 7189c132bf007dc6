/* Credit: places and bytes set aside for a route, so that its sender need not wait for a status.
 *
 * The sender publishes a record stamped with the grant's epoch, then looks at the epoch again. A
 * recall changes the epoch, then drains the lane. So either the sender sees the change and waits
 * for a status, or the drain sees the record and honours it; and a sender that is stopped at any
 * instruction holds nothing that cannot be taken back. */
#include "model.h"

#define MIN_WINDOW 16u
#define MAX_WINDOW 32768u
#define BUSY_NS (20 * MILLISECONDS)
#define TYPICAL_BYTES 512u

static struct ipcrt_grant *route_grant(const struct route *route) {
    return &route->client->lanes->grants[route->slot];
}

static inline void route_reserve(struct route *route, int64_t places, int64_t bytes) {
    route->places += (uint32_t)places;
    route->bytes += (uint64_t)bytes;
    for (struct leg *leg = route->legs; leg < route->legs + route->leg_count; leg++) {
        for (enum chain kind = 0; kind < leg->flow->queue->counted_kinds; kind++)
            leg->flow->groups[kind]->reserved += (uint32_t)places;
        leg->flow->queue->reserved_bytes += (uint64_t)bytes;
    }
}

void credit_want(struct route *route) {
    if (list_linked(&route->in_thirsty))
        return;
    list_add(&core.thirsty, &route->in_thirsty);
    for (size_t i = 0; i < route->leg_count; i++)
        route->legs[i].flow->queue->thirsty++;
}

static void credit_unwant(struct route *route) {
    if (!list_linked(&route->in_thirsty))
        return;
    list_remove(&route->in_thirsty);
    for (size_t i = 0; i < route->leg_count; i++)
        route->legs[i].flow->queue->thirsty--;
}

void credit_spend(struct route *route, size_t size) {
    route_reserve(route, -1, -(int64_t)size);
    credit_want(route);
}

void credit_recall(struct route *route) {
    if (route->granted_ns) {
        struct ipcrt_grant *grant = route_grant(route);
        STORE(grant->places, 0);
        STORE(grant->bytes, 0);
        ANNOUNCE(grant->epoch, (uint16_t)(route->epoch + 1)); /* pairs with ipcrt_outlet_held */
        lane_read(route->client, WHOLE_LANE);
        route->epoch++;
        if (route->in_doubt)
            client_status(route->client, route->in_doubt - 1, IPCRT_DONE);
        route_reserve(route, -(int64_t)route->places, -(int64_t)route->bytes);
        route->granted_places = 0;
        route->in_doubt = route->granted_bytes = route->granted_ns = 0;
        for (size_t i = 0; i < route->leg_count; i++)
            list_remove(&route->legs[i].in_credited);
    }
    credit_unwant(route);
}

void credit_recall_queue(struct queue *queue) {
    for (struct leg *leg; (leg = FIRST(&queue->credited, struct leg, in_credited));)
        credit_recall(leg->route);
}

/* Leaves some for the others who want it now, and for whoever comes next. */
static uint64_t share_of(uint64_t max, uint64_t used, uint32_t sharers) {
    return max > used ? (max - used - 1) / (sharers + 1) + 1 : 0;
}

static void leg_narrow(const struct leg *leg, uint64_t *places, uint64_t *bytes) {
    const struct queue *queue = leg->flow->queue;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++) {
        const struct group *group = leg->flow->groups[kind];
        uint64_t used = (uint64_t)group->stored + group->held + group->reserved;
        uint32_t sharers = group->references > 1 ? queue->thirsty : 0;
        *places = MIN(*places, share_of(group->blocks_at, used, sharers));
    }
    if (queue->resting || queue->starved || queue->settings.replicated)
        *places = 0;
    const struct ipcrt_limit *limit = &queue->limits.at[IPCRT_BYTES_LIMIT];
    if (!limit_waits(limit))
        return;
    uint64_t used = queue->bytes + queue->held_bytes + queue->reserved_bytes;
    *bytes =
        MIN(*bytes, share_of(limit->max, used, queue->pool.references > 1 ? queue->thirsty : 0));
    if (queue->starved || used > limit->max)
        *places = *bytes = 0;
}

static void credit_top_up(struct route *route) {
    uint32_t window = MAX(route->window, MIN_WINDOW);
    uint64_t each = MAX(route->last_size, TYPICAL_BYTES);
    if (route->places > window / 2 && route->bytes > window / 2 * each)
        return;
    bool busy = route->granted_ns && core.now_ns - route->granted_ns < BUSY_NS;
    route->window = window = busy ? MIN(window * 2, MAX_WINDOW) : window;
    uint64_t places = window - route->places;
    uint64_t bytes = window * each - MIN(route->bytes, window * each);
    const struct ipcrt_account *account = route->client->account;
    if (account->used >= account->limit)
        return;
    bytes = MIN(bytes, (account->limit - account->used) / 8);
    places = MIN(places, (account->limit - account->used) / 8 / TYPICAL_BYTES);
    for (size_t i = 0; i < route->leg_count; i++)
        leg_narrow(&route->legs[i], &places, &bytes);
    if (!places && (!bytes || !route->places))
        return;
    route_reserve(route, (int64_t)places, (int64_t)bytes);
    for (struct leg *leg = route->legs; leg < route->legs + route->leg_count; leg++)
        list_add(&leg->flow->queue->credited, &leg->in_credited);
    route->granted_ns = core.now_ns;
    /* Both pair with ipcrt_outlet_claim. */
    RELEASE(route_grant(route)->bytes, route->granted_bytes += bytes);
    RELEASE(route_grant(route)->places, route->granted_places += (uint32_t)places);
}

/* Waiters have had their turn by now, so what is free is of no use to any of them. */
void credit_grant_all(void) {
    for (struct route *route; (route = FIRST(&core.thirsty, struct route, in_thirsty));) {
        credit_top_up(route);
        credit_unwant(route);
    }
}
