/* Admitting a batch that has come over a link. The records are input, and are checked whole before
 * any is acted on. One that finds no room gets in line as a pending send of the link client, like a
 * local send, and the rest of the batch waits behind it. */
#include "../app/app.h"
#include "../store/store.h"
#include "link.h"
#include "wire.h"

#define MAX_LIFETIME_NS (UINT64_C(1) << 61)

/* Returns where the next record starts, or 0 if this one is malformed. */
static size_t record_read(const struct ipcrt_intake *intake, size_t at,
                          struct wire_record *record) {
    if (intake->size - at < WIRE_RECORD_BYTES)
        return 0;
    memcpy(record, intake->records + at, WIRE_RECORD_BYTES);
    size_t size = ipcrt_shape_size(record->shape), end = at + WIRE_RECORD_BYTES;
    if (record->origin >= intake->origin_count || record->shape.body > IPCRT_MAX_BODY ||
        (intake->large ? size != intake->large || end != intake->size : size > intake->size - end))
        return 0;
    return intake->large ? end : end + size;
}

static bool record_is_persistent(const struct ipcrt_intake *intake,
                                 const struct wire_record *record) {
    return record->flags & WIRE_BY_DEFAULT ? intake->persistent : record->flags & WIRE_PERSISTENT;
}

/* Whether the batch is well formed. Also notes whether any of it will need the disk. */
static bool intake_check(struct ipcrt_intake *intake) {
    struct wire_record record = {0};
    for (size_t at = 0; at < intake->size;) {
        uint64_t before = record.number;
        if (!(at = record_read(intake, at, &record)) || record.number <= before)
            return false;
        intake->needs_disk |= record_is_persistent(intake, &record);
    }
    return record.number == intake->last;
}

static unsigned record_refusal(const struct ipcrt_intake *intake,
                               const struct wire_record *record) {
    if (intake->outcomes[record->origin])
        return intake->outcomes[record->origin];
    if (record_is_persistent(intake, record) && !intake->queue->kind.durable)
        return IPCRT_NO_SUCH_QUEUE;
    if (intake->for_broker && record->flags & WIRE_CONFIRM_CONSUMED)
        return IPCRT_DENIED;
    if (intake->origins[record->origin]->reports && intake->queue->drops &&
        ipcrt_queue_overrun(intake->queue))
        return IPCRT_EVICTED;
    return record->lifetime_ns == 1 ? IPCRT_EXPIRED : 0;
}

/* False if the list is full. */
static bool intake_refuse(struct ipcrt_intake *intake, const struct wire_record *record,
                          unsigned outcome) {
    struct ipcrt_refused *run = intake->refused + intake->refused_count;
    if (intake->refused_count && run[-1].last == intake->through && run[-1].outcome == outcome)
        run[-1].last = record->number;
    else if (intake->refused_count < COUNT_OF(intake->refused))
        intake->refused[intake->refused_count++] =
            (struct ipcrt_refused){record->number, record->number, outcome};
    else
        return false;
    /* The origin could ask again after any restart, and must get the same answer. */
    intake->durable |= record->flags & WIRE_PERSISTENT;
    return true;
}

static struct entry *record_to_entry(const struct ipcrt_intake *intake,
                                     const struct wire_record *record, const char *payload,
                                     struct flow *flow) {
    uint8_t *bytes;
    struct body *body =
        intake->large ? intake->body
                      : arena_new_body(intake->arena, ipcrt_shape_size(record->shape), &bytes);
    if (!intake->large)
        memcpy(bytes, payload, body->size);
    struct entry *entry = entry_new(flow, body);
    entry->serial = record->serial;
    entry->created_ns = record->created_ns;
    entry->priority = (uint8_t)intake->priority;
    entry->flags =
        (record_is_persistent(intake, record) ? IPCRT_PERSISTENT : 0) |
        (record->flags & WIRE_BY_DEFAULT ? BY_DEFAULT : 0) |
        (record->flags & WIRE_TTL_FROM_TIMEOUT ? DISPOSABLE : 0) |
        (record->flags & WIRE_CONFIRM_CONSUMED ? IPCRT_CONFIRM_CONSUMED | IPCRT_CONFIRM_BY_MESSAGE
                                               : 0);
    if (record->lifetime_ns)
        entry->expires_ns = intake->received_ns + MIN(record->lifetime_ns, MAX_LIFETIME_NS);
    entry_set_shape(entry, record->shape);
    return entry;
}

/* As for credit: room that no waiter could use, and that nobody has been promised. */
static bool intake_has_room(const struct flow *flow, size_t size) {
    const struct queue *queue = flow->queue;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++) {
        const struct group *group = flow->groups[kind];
        if ((uint64_t)group->stored + group->held + group->reserved >= group->blocks_at)
            return false;
    }
    const struct ipcrt_limit *limit = &queue->limits.at[IPCRT_BYTES_LIMIT];
    return !queue->waiters.starved &&
           (!limit_waits(limit) ||
            queue->contents.bytes + queue->contents.held_bytes + queue->credit.bytes + size <=
                limit->max);
}

static void intake_get_in_line(struct entry *entry, uint64_t send_id) {

    if (entry->flags & BY_DEFAULT && limit_of_zero(entry->flow) != IPCRT_NO_LIMIT)
        entry->flags &= ~IPCRT_PERSISTENT;
    struct pending_send *pending = pending_new(&link_client);
    PUSH(pending->items, {.entry = entry});
    admission_submit(pending, send_id, true);
}

static enum ipcrt_intake_result intake_admit(struct ipcrt_intake *intake, struct flow **flows) {
    bool gated = intake->saving || intake->needs_disk;
    for (struct wire_record record = {0}; intake->at < intake->size;) {
        size_t next = record_read(intake, intake->at, &record);
        struct flow *flow = flows[record.origin];
        unsigned outcome = record.number > intake->through ? record_refusal(intake, &record) : 0;
        if (record.number <= intake->through) { /* a duplicate */
        } else if (outcome) {
            if (!intake_refuse(intake, &record, outcome))
                return IPCRT_INTAKE_MORE;
        } else if (intake->large && !intake->body) {
            return IPCRT_INTAKE_PAUSED;
        } else {
            bool room = intake_has_room(flow, ipcrt_shape_size(record.shape));
            if (!room && (intake->saving || intake->durable))
                return IPCRT_INTAKE_PAUSED;
            struct entry *entry = record_to_entry(
                intake, &record, intake->records + intake->at + WIRE_RECORD_BYTES, flow);
            if (!room) {
                intake->waiting = record.number;
                intake_get_in_line(entry, intake->send_id);
                return IPCRT_INTAKE_WAITING;
            }
            room_admit(entry);
            intake->durable |= gated;
            (intake->durable ? journal_put : entry_arrive)(entry);
        }
        intake->through = MAX(intake->through, record.number);
        intake->at = next;
    }
    return IPCRT_INTAKE_DONE;
}

HOT enum ipcrt_intake_result ipcrt_intake(struct ipcrt_intake *intake) {
    intake->refused_count = 0;
    intake->durable = false;
    if (!intake->at && !intake_check(intake))
        return IPCRT_INTAKE_MALFORMED;
    if ((intake->saving || intake->needs_disk) && journal_refuses())
        return IPCRT_INTAKE_PAUSED;
    struct flow *flows[IPCRT_BATCH_ORIGINS] = {0};
    for (unsigned i = 0; i < intake->origin_count; i++) {
        struct origin *origin = intake->origins[i];
        if (intake->outcomes[i])
            continue;
        flows[i] = flow_acquire(intake->queue, origin);
        flows[i]->audience = intake->queue->number;
        link_client.party.references += !origin->party;
        origin->party = &link_client.party;
    }
    if (intake->queue) {
        feeds_reap(intake->queue);
        waiters_admit_all(intake->queue);
    }
    enum ipcrt_intake_result result = intake_admit(intake, flows);
    for (unsigned i = 0; i < intake->origin_count; i++)
        if (flows[i])
            flow_release(flows[i]);
    return result;
}

void ipcrt_intake_cancel_wait(uint64_t send_id) {
    struct pending_send *pending = pending_find(&link_client, send_id);
    if (pending)
        pending_abort(pending, IPCRT_AGAIN);
}
