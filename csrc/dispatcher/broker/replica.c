/* The entries of a replicated queue, which are copies of a broker's messages. Each keeps the
 * identity that it has in the broker, while its receipt names the send of the broker port that
 * brought it. */
#include "../store/store.h"
#include "broker.h"

void replica_take_identity(struct entry *entry, const struct ipcrt_broker_identity *identity) {
    entry->send_serial = entry->serial;
    entry->serial = identity->serial;
    entry->created_ns = identity->created_ns;
    entry->deliveries = (uint16_t)MIN(identity->deliveries, UINT16_MAX - 1);
    entry->flags = IPCRT_CONFIRM_CONSUMED;
}

uint64_t replica_receipt_serial(const struct entry *entry) { return entry->send_serial; }

/* The broker may let go of a message only once its dead letter is on disk. */
void replica_remove_dead(struct entry *entry, unsigned outcome) {
    journal_receipt(entry->flow->origin->party, entry->send_serial, outcome);
    entry->flags = (entry->flags & ~CONFIRMS) | IPCRT_PERSISTENT;
    journal_put(entry);
    entry_remove(entry, outcome);
    entry->correlation = 0; /* `send_serial` had its place */
    entry_set_shape(entry, entry->shape);
}
