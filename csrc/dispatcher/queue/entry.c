/* The life of an entry: it is made, admitted to a pool, arrives, may be taken and come back, and
 * ends consumed, dropped or dead-lettered. Each end resolves any receipt that was asked for. */
#include "queue.h"

#define MAX_BACK_OFF_NS (60 * SECONDS)

entry_tracer *active_tracer;

struct entry *entry_new(struct flow *flow, struct body *body) {
    struct entry *entry = slab_take(flow->queue->number);
    entry_prefetch(entry_ahead(entry, 16));
    entry->flow = flow;
    flow->references++;
    entry->body = body;
    if (body)
        body->references++;
    entry->created_ns = clocks.wall_ns;
    entry->expires_ns = entry->correlation = 0;
    entry->flags = 0;
    entry->history = 0;
    return entry;
}

void entry_free(struct entry *entry) {
    assert(entry->state == OUTSIDE && !entry->pack);
    if (entry->body)
        body_release(entry->body);
    flow_release(entry->flow);
    slab_return(entry);
}

void entry_set_shape(struct entry *entry, struct ipcrt_shape shape) {
    entry->shape = shape;
    if (shape.correlation)
        entry->correlation =
            correlation_hash(entry->body->data + shape.body + shape.headers, shape.correlation);
}

static void entry_confirm(struct entry *entry, unsigned outcome) {
    const struct queue_kind *kind = &entry->flow->queue->kind;
    uint64_t serial = kind->receipt_serial ? kind->receipt_serial(entry) : entry->serial;
    if (outcome != IPCRT_CONFIRMED || !entry_is_request(entry))
        origin_confirm(entry->flow->origin, serial, entry->flags, outcome);
    entry->flags &= ~(CONFIRMS | IPCRT_CONFIRM_BY_MESSAGE);
}

static void entry_set_at_risk(struct entry *entry, int change) {
    struct party *sender = entry->flow->origin->party;
    entry->flags ^= AT_RISK;
    all_queues.volatile_count += (uint64_t)change;
    if (sender && party_is_connected(sender))
        STORE(*sender->shared_at_risk, sender->at_risk += (uint64_t)change);
}

/* Ends the sender's interest in an entry. An outcome of 0 means that the send itself has failed. */
void entry_resolve(struct entry *entry, unsigned outcome) {
    if (UNLIKELY(entry->flags & CONFIRMS) && outcome)
        entry_confirm(entry, outcome);
    if (entry->flags & AT_RISK)
        entry_set_at_risk(entry, -1);
    if (UNLIKELY(entry->flags & TRACKED))
        on_tracked_entry_resolved(entry, outcome);
}

/* Puts an entry in its pool, whatever the limits say. Unless it is STORING, the caller goes on to
 * entry_arrive. */
void entry_admit(struct entry *entry) {
    struct queue *queue = entry->flow->queue;

    if (queue->settings.ttl_ns && !entry->expires_ns)
        entry->expires_ns = clocks.now_ns + queue->settings.ttl_ns;
    entry->order = all_queues.next_order++;
    pool_insert(entry);
    if (!(entry->flags & (IPCRT_PERSISTENT | SYNCHRONOUS)) && !entry->outcome &&
        !queue->kind.holds_copies)
        entry_set_at_risk(entry, 1);
    if (UNLIKELY(entry->flags & IPCRT_CONFIRM_CONSUMED))
        on_answer_expected(entry);
    if (UNLIKELY(entry->correlation) && entry->flow->origin->answers)
        on_reply_admitted(entry);
    /* An answer by message has to be in the same commit as the arrival. */
    if (UNLIKELY(entry->flags & IPCRT_CONFIRM_BY_MESSAGE) && entry->flags & IPCRT_CONFIRM_ARRIVED &&
        !(entry->flags & SYNCHRONOUS) && !queue->kind.forwards)
        entry_confirm(entry, IPCRT_CONFIRMED);
}

void entry_arrive(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    if (!entry->outcome)
        TRACE(entry, IPCRT_TRACE_QUEUED, 0, NULL);
    queue->counters->arrived++;
    queue->contents.arrivals_at[entry->priority]++;
    queue->contents.gained = true;
    if (queue->kind.available)
        queue->kind.available(entry);
    if (UNLIKELY(entry->flags & IPCRT_CONFIRM_ARRIVED) && !(entry->flags & SYNCHRONOUS) &&
        !queue->kind.forwards)
        entry_confirm(entry, IPCRT_CONFIRMED);
}

/* Makes non-persistent an entry that the store would not take, and that nobody can send again. */
void entry_keep_in_memory(struct entry *entry) {
    if (!(entry->flags & IPCRT_PERSISTENT))
        return;
    if (entry->pack)
        on_stored_entry_gone(entry);
    if (entry->outcome)
        dead_letters_count(entry, -1);
    entry->flags &= ~IPCRT_PERSISTENT;
    if (entry->outcome)
        dead_letters_count(entry, 1);
    else
        entry_set_at_risk(entry, 1);
}

void entry_remove(struct entry *entry, unsigned outcome) {
    entry_resolve(entry, outcome);
    pool_remove(entry);
}

void entry_discard(struct entry *entry, unsigned outcome) {
    entry_remove(entry, outcome);
    if (UNLIKELY(entry->pack))
        on_stored_entry_gone(entry);
    if (!(entry->flags & STORING))
        entry_free(entry);
}

void entry_consume(struct entry *entry) {
    if (entry->state == HELD)
        TRACE(entry, IPCRT_TRACE_ACKED, 0, entry->holder->name);
    entry_discard(entry, IPCRT_CONFIRMED);
}

/* A reader has taken a SYNCHRONOUS entry, whose pending send the caller has just ended. */
void entry_handed_over(struct entry *entry) {
    if (entry->flags & IPCRT_CONFIRM_ARRIVED)
        entry_confirm(entry, IPCRT_CONFIRMED);
    entry_set_at_risk(entry, 1); /* its reader may yet give it back */
}

static uint64_t back_off_ns(const struct entry *entry) {
    uint64_t first_ns = entry->flow->queue->settings.retry_delay_ns;
    if (first_ns >= MAX_BACK_OFF_NS)
        return first_ns;
    return MIN(first_ns << MIN(entry->deliveries - 1, 26), MAX_BACK_OFF_NS);
}

/* Delays an entry: it keeps its place, and is not offered before `due_ns`. */
void entry_hold_back(struct entry *entry, uint64_t due_ns) {
    entry->state = DELAYED;
    entry->due_ns = due_ns;
    timer_set(entry);
}

/* Puts a held entry back in its place. */
COLD void entry_return(struct entry *entry, bool counts, uint64_t delay_ns) {
    struct queue *queue = entry->flow->queue;
    TRACE(entry, IPCRT_TRACE_RETURNED, 0, entry->holder->name);
    pool_unhold(entry);
    if (entry_is_request(entry))
        on_request_returned(entry);
    entry->deliveries -= !counts;
    entry->returned = true;
    if (queue->deleted) {
        entry_dead_letter(entry, queue->kind.durable ? IPCRT_DELETED : IPCRT_RECEIVER_GONE);
    } else if (entry_overdue(entry)) {
        entry_expire(entry);
    } else if (counts && entry->deliveries >= queue->settings.max_deliveries &&
               queue != all_queues.dead) {
        entry_dead_letter(entry, IPCRT_TOO_MANY_DELIVERIES);
    } else {
        if (counts)
            on_entry_changed(entry);
        delay_ns = delay_ns == BACKING_OFF ? back_off_ns(entry) : delay_ns;
        queue->contents.gained = true;
        if (delay_ns) {
            entry_hold_back(entry, clocks.now_ns + delay_ns);
        } else {
            pool_make_ready(entry);
            timer_set(entry);
        }
    }
}

/* Takes back any offer of an entry. False if its reader took it first, when it may be gone. */
bool entry_reclaim(struct entry *entry) {
    if (entry->state == OFFERED)
        on_offer_reclaimed(entry);
    return entry->state == READY || entry->state == DELAYED;
}

/* Puts an entry that has left its pool at the end of another. */
void entry_move(struct entry *entry, struct queue *queue, struct origin *origin) {
    struct flow *old = entry->flow;
    entry->flow = flow_acquire(queue, origin);
    flow_release(old);
    entry->flags &= ~(SUSPECT | AWAITED);
    on_entry_changed(entry);
    entry_admit(entry);
    if (!(entry->flags & STORING))
        entry_arrive(entry);
}

COLD void entry_dead_letter(struct entry *entry, unsigned outcome) {
    struct queue *queue = entry->flow->queue;
    TRACE(entry, IPCRT_TRACE_DEAD, outcome, NULL);
    queue->counters->dead_lettered++;
    (queue->kind.remove_dead ? queue->kind.remove_dead : entry_remove)(entry, outcome);
    entry->flags &= ~(SYNCHRONOUS | DISPOSABLE);
    entry->flags |= outcome == IPCRT_EXPIRED ? DISPOSABLE : 0;
    entry->outcome = outcome & 15;
    entry->expires_ns = clocks.wall_ns;
    entry_move(entry, all_queues.dead, entry->flow->origin);
}

void entry_throw_away(struct entry *entry, unsigned outcome) {
    TRACE(entry, IPCRT_TRACE_DROPPED, outcome, NULL);
    entry_discard(entry, outcome);
}

void entry_drop(struct entry *entry) {
    entry->flow->queue->counters->dropped++;
    if (entry->flow->queue->settings.keep_dropped)
        entry_dead_letter(entry, IPCRT_EVICTED);
    else
        entry_throw_away(entry, IPCRT_EVICTED);
}

COLD void entry_expire(struct entry *entry) {
    entry->flow->queue->counters->expired++;
    if (entry->flags & SYNCHRONOUS)
        on_synchronous_expired(entry);
    if (entry->flags & AWAITED)
        on_reply_expired(entry);
    if (entry->flags & DISPOSABLE || entry->flow->queue->settings.discard_expired)
        entry_throw_away(entry, IPCRT_EXPIRED);
    else
        entry_dead_letter(entry, IPCRT_EXPIRED);
}

/* For timers_run: the entry's lifetime or its delay is over. */
void entry_time_up(struct entry *entry) {
    if (entry_overdue(entry)) {
        if (entry_reclaim(entry))
            entry_expire(entry);
        return;
    }
    pool_make_ready(entry);
    entry->flow->queue->contents.gained = true;
    timer_set(entry);
}

/* The payload has failed its checksum, so all that is left of it counts as body. */
void ipcrt_set_aside(uint32_t self, uint64_t order) {
    struct entry *entry = entry_find(self);
    if (!entry || entry->order != order || entry->outcome == IPCRT_CORRUPT ||
        !(entry->flow->queue->kind.has_no_feeds || entry_reclaim(entry)))
        return;
    entry->flow->origin->references++;
    NOTIFY(.kind = IPCRT_DAMAGED, .subject = entry->serial, .origin = entry->flow->origin);
    entry->shape = (struct ipcrt_shape){.body = (uint32_t)entry_size(entry)};
    entry_dead_letter(entry, IPCRT_CORRUPT);
}

uint64_t ipcrt_volatile_count(void) { return all_queues.volatile_count; }
