/* Taking credit back, by the protocol that credit.c describes. A recall drains the route's lane, so
 * it never happens while a lane is being read. */
#include "app.h"

void recall_route_credit(struct route *route) {
    if (route->granted_ns) {
        struct ipcrt_grant *grant = route_grant(route);
        STORE(grant->places, 0);
        STORE(grant->bytes, 0);
        ANNOUNCE(grant->epoch, (uint16_t)(route->epoch + 1)); /* pairs with ipcrt_credit_held */
        lane_read(route->client, WHOLE_LANE);

        if (route->in_doubt)
            client_status(route->client, route->in_doubt - 1, IPCRT_DONE);
        credit_revoke(route);
    }
    credit_unwant(route);
}

void recall_queue_credit(struct queue *queue) {
    for (struct target *target;
         (target = FIRST(&queue->credit.targets, struct target, in_credited));)
        recall_route_credit(target->route);
}
