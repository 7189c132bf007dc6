/* The broker layer: the operations of struct queue_kind for a replicated queue. */
#ifndef IPCRT_BROKER_H
#define IPCRT_BROKER_H

#include "../queue/queue.h"

void replica_take_identity(struct entry *entry, const struct ipcrt_broker_identity *identity);
uint64_t replica_receipt_serial(const struct entry *entry);
void replica_remove_dead(struct entry *entry, unsigned outcome);

#endif
