/* Leases: a reader's holds on bodies that it reads in place, in an arena. They are numbered from 1
 * for each client. */
#include "app.h"

uint32_t lease_open(struct client *reader, struct body *body) {
    body->references++;
    body->leases++;
    uint32_t lease = reader->free_leases.count ? reader->free_leases.at[--reader->free_leases.count]
                                               : (uint32_t)MAX(reader->leases.count, 1);
    SET_SLOT(reader->leases, lease, body);
    return lease;
}

void lease_close(struct client *reader, uint32_t lease, bool never_release) {
    struct body *body = SLOT(reader->leases, lease);
    if (!body)
        return;
    reader->leases.at[lease] = NULL;
    PUSH(reader->free_leases, lease);
    body->never_release |= never_release;
    body->leases--;
    body_release(body);
}
