/* Routes: Python's decision on one sender, address and type, which C applies to each message. */
#include "model.h"

struct route *ipcrt_route_open(struct client *client, unsigned slot,
                               const struct ipcrt_target *legs, size_t leg_count,
                               uint64_t audience) {
    assert(slot < IPCRT_ROUTES && !SLOT(client->routes, slot));
    struct route *route = must(calloc(1, sizeof *route + leg_count * sizeof *route->legs));
    route->client = client;
    route->slot = (uint16_t)slot;
    /* The slot's epoch carries on, so that a record meant for an earlier route is void. */
    route->epoch = (uint16_t)LOAD(client->lanes->grants[slot].epoch);
    route->audience = audience;
    route->leg_count = leg_count;
    for (size_t i = 0; i < leg_count; i++) {
        struct leg *leg = &route->legs[i];
        leg->route = route;
        leg->flow = flow_acquire(legs[i].queue, legs[i].origin);
        leg->flow->audience = audience;
        leg->persistent = legs[i].persistent;
        memcpy(leg->key_salt, legs[i].key_salt, sizeof leg->key_salt);
        origin_adopt(legs[i].origin, client);
    }
    list_add(&client->route_list, &route->in_client);
    SET_SLOT(client->routes, slot, route);
    credit_want(route);
    return route;
}

static bool parcel_uses(const struct parcel *parcel, const struct route *route) {
    for (size_t i = 0; i < parcel->items.count; i++)
        if (parcel->items.at[i].route == route)
            return true;
    return false;
}

static struct parcel *parcel_on(const struct route *route) {
    EACH (struct parcel, parcel, &route->client->parcels, in_client) {
        if (parcel_uses(parcel, route))
            return parcel;
    }
    return NULL;
}

void ipcrt_route_close(struct route *route) {
    struct client *client = route->client;
    credit_recall(route);
    for (struct parcel *parcel; (parcel = parcel_on(route));)
        parcel_abort(parcel, IPCRT_ROUTE_CLOSED);
    if (client->staged && parcel_uses(client->staged, route)) {
        client->staged->doomed = IPCRT_ROUTE_CLOSED;
        client->staged->obstacle = (uint32_t)route->slot << 16;
    }
    client->routes.at[route->slot] = NULL;
    list_remove(&route->in_client);
    for (size_t i = 0; i < route->leg_count; i++)
        flow_release(route->legs[i].flow);
    free(route);
}

bool ipcrt_route_synchronous(const struct route *route) {
    for (size_t i = 0; i < route->leg_count; i++)
        if (flow_zero_limit(route->legs[i].flow) != IPCRT_NO_LIMIT)
            return true;
    return false;
}
