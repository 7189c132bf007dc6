/* Routes: Python's decision on one sender, address and type, which C applies to each message. */
#include "app.h"

struct route *ipcrt_route_open(struct client *client, unsigned slot,
                               const struct ipcrt_target *targets, size_t target_count,
                               uint64_t audience) {
    assert(slot < IPCRT_ROUTES && !SLOT(client->routes, slot));
    struct route *route = must(calloc(1, sizeof *route + target_count * sizeof *route->targets));
    route->client = client;
    route->slot = (uint16_t)slot;
    /* The slot's epoch carries on, so that a record meant for an earlier route is void. */
    route->epoch = (uint16_t)LOAD(client->lanes->grants[slot].epoch);
    route->audience = audience;
    route->target_count = target_count;
    for (size_t i = 0; i < target_count; i++) {
        struct target *target = &route->targets[i];
        target->route = route;
        target->flow = flow_acquire(targets[i].queue, targets[i].origin);
        target->flow->audience = audience;
        target->persistent = targets[i].persistent;
        memcpy(target->key_salt, targets[i].key_salt, sizeof target->key_salt);
        origin_adopt(targets[i].origin, &client->party);
    }
    list_add(&client->route_list, &route->in_client);
    SET_SLOT(client->routes, slot, route);
    credit_want(route);
    return route;
}

static bool uses_route(const struct pending_send *pending, const struct route *route) {
    for (size_t i = 0; i < pending->items.count; i++)
        if (pending->items.at[i].route == route)
            return true;
    return false;
}

static struct pending_send *first_send_on(const struct route *route) {
    EACH (struct pending_send, pending, &route->client->pending_sends, in_client) {
        if (uses_route(pending, route))
            return pending;
    }
    return NULL;
}

void ipcrt_route_close(struct route *route) {
    struct client *client = route->client;
    recall_route_credit(route);
    for (struct pending_send *pending; (pending = first_send_on(route));)
        pending_abort(pending, IPCRT_ROUTE_CLOSED);
    if (client->staged && uses_route(client->staged, route)) {
        client->staged->failure = IPCRT_ROUTE_CLOSED;
        client->staged->obstacle = (uint32_t)route->slot << 16;
    }
    client->routes.at[route->slot] = NULL;
    list_remove(&route->in_client);
    for (size_t i = 0; i < route->target_count; i++)
        flow_release(route->targets[i].flow);
    free(route);
}

bool ipcrt_route_synchronous(const struct route *route) {
    for (size_t i = 0; i < route->target_count; i++)
        if (limit_of_zero(route->targets[i].flow) != IPCRT_NO_LIMIT)
            return true;
    return false;
}
