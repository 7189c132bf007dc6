/* Spending a route's credit. The dispatcher's credit.c explains the protocol. */
#include "client.h"

/* A recall lowers the totals before it changes the epoch, so totals read after the epoch are never
 * an older epoch's. If they are a newer one's, ipcrt_credit_held fails. */
bool ipcrt_credit_claim(const struct ipcrt_connection *connection, struct ipcrt_credit *credit,
                        size_t size) {
    uint16_t epoch = (uint16_t)ACQUIRE(connection->lanes->grants[credit->slot].epoch);
    if (UNLIKELY(epoch != credit->epoch))
        *credit = (struct ipcrt_credit){.slot = credit->slot, .epoch = epoch};
    return ipcrt_credit_covers(connection, credit, size);
}

/* For the later payloads of a run that is published at once, and so must keep to one epoch. */
bool ipcrt_credit_covers(const struct ipcrt_connection *connection,
                         const struct ipcrt_credit *credit, size_t size) {
    const struct ipcrt_grant *grant = &connection->lanes->grants[credit->slot];
    return (int32_t)(ACQUIRE(grant->places) - credit->places) > 0 &&
           ACQUIRE(grant->bytes) >= credit->bytes + size;
}

void ipcrt_credit_spend(struct ipcrt_credit *credit, size_t size) {
    credit->places++;
    credit->bytes += size;
}

bool ipcrt_credit_held(const struct ipcrt_connection *connection,
                       const struct ipcrt_credit *credit) {
    return OBSERVE(connection->lanes->grants[credit->slot].epoch) == credit->epoch;
}
