/* How each kind of queue behaves. This table is where links and brokers attach to the generic path.
 * struct queue_kind explains the columns. */
#include "app/app.h"
#include "broker/broker.h"
#include "link/link.h"

static const struct queue_kind kinds[] = {
    [IPCRT_OWN_QUEUE] = {0},
    [IPCRT_STANDING_QUEUE] = {.durable = true},
    [IPCRT_DEAD_QUEUE] = {.durable = true},
    [IPCRT_TEMPORARY_QUEUE] = {.ordered = true},
    [IPCRT_REPLIES_QUEUE] = {.eager = true},
    [IPCRT_LATE_QUEUE] = {0},
    [IPCRT_TRANSMISSION_QUEUE] = {.durable = true,
                                  .forwards = true,
                                  .has_no_feeds = true,
                                  .flow_opened = spool_attach,
                                  .flow_closed = spool_detach,
                                  .inserted = spool_link,
                                  .removed = spool_unlink,
                                  .available = spool_mark_dirty,
                                  .victim_is_wanted = spool_wants_victim,
                                  .victim_deadline_ns = spool_victim_deadline_ns},
    [IPCRT_RECEIPTS_QUEUE] = {.durable = true, .untraced = true},
    [IPCRT_INBOUND_QUEUE] = {.untraced = true},
    [IPCRT_TO_LINK_QUEUE] = {.untraced = true},
    [IPCRT_OUTGOING_QUEUE] = {.durable = true, .forwards = true},
    [IPCRT_REPLICATED_QUEUE] = {.durable = true,
                                .holds_copies = true,
                                .offer_flags = IPCRT_REPLICATED | IPCRT_PERSISTENT,
                                .take_identity = replica_take_identity,
                                .receipt_serial = replica_receipt_serial,
                                .remove_dead = replica_remove_dead},
};

struct queue *ipcrt_queue_new(enum ipcrt_queue_kind kind, uint64_t number, const char *name,
                              struct ipcrt_queue_counters *counters) {
    assert(kind < COUNT_OF(kinds));
    struct queue *queue = queue_new(&kinds[kind], number, name, counters);
    manage_init_queue(queue);
    if (kind == IPCRT_DEAD_QUEUE)
        all_queues.dead = queue;
    return queue;
}
