/* Manifests: all that is known of a pack's messages but their payloads. Start-up reads only these.
 * A row is a header, the records, the flows that they name, and then any attributes. */
#include "store.h"

struct manifest_header {
    uint64_t checksum, stored_bytes;
    uint16_t records, flows;
    uint32_t continues; /* it adds to the row before, instead of listing the whole pack */
};

struct manifest_record {
    uint64_t order, serial, created_ns;
    uint64_t expires_ns; /* wall time */
    uint64_t correlation;
    struct ipcrt_shape shape;
    uint16_t deliveries;
    uint8_t flow, slot, priority, outcome, flags, by_default;
};

struct manifest_flow {
    uint16_t name_size, origin_size; /* the queue's name and the origin follow */
};

/* Something that few records have. Its value follows. */
struct manifest_attribute {
    uint8_t slot, kind;
    uint16_t size;
};

enum { ATTRIBUTE_DUE = 1 /* 8 bytes: the wall time before which it is not offered */ };
enum { RECORD_DISPOSABLE = 32 }; /* the other flags of a record are those of its entry */

_Static_assert(sizeof(struct manifest_header) == 24 && sizeof(struct manifest_record) == 56,
               "the store is a format");

/* While it is being restored, the `due_ns` of a message that has just become a dead letter. */
#define NOT_HELD_BACK 1

static uint64_t manifests_made;
static ARRAY(handle) restored;

static struct manifest_record record_of(const struct entry *entry) {
    /* A receipt dies with the connection; only an answer by message is still owed. */
    unsigned kept = SUSPECT | (entry->flags & IPCRT_CONFIRM_BY_MESSAGE ? FROM_SENDER : 0);
    bool running = entry->expires_ns && !entry->outcome;
    return (struct manifest_record){
        .order = entry->order,
        .serial = entry->serial,
        .created_ns = entry->created_ns,
        .expires_ns = entry->expires_ns + (running ? core.wall_ns - core.now_ns : 0),
        .correlation = entry->correlation,
        .shape = entry->shape,
        .deliveries = entry->deliveries - (entry->state == HELD && entry->deliveries),
        .flow = (uint8_t)entry->flow->manifest_index,
        .slot = entry->pack_slot,
        .priority = entry->priority,
        .outcome = entry->outcome,
        .flags =
            (uint8_t)((entry->flags & kept) | (entry->flags & DISPOSABLE ? RECORD_DISPOSABLE : 0)),
        .by_default = (entry->flags & BY_DEFAULT) != 0,
    };
}

static void append_attributes(struct batch *batch, const struct pack *pack, unsigned first_slot) {
    for (unsigned slot = first_slot; slot < pack->slots.count; slot++) {
        const struct entry *entry = entry_or_null(pack->slots.at[slot]);
        if (!entry || entry->state != DELAYED)
            continue;
        uint64_t due_ns = entry->due_ns + core.wall_ns - core.now_ns;
        struct manifest_attribute attribute = {(uint8_t)slot, ATTRIBUTE_DUE, sizeof due_ns};
        batch_append(batch, &attribute, sizeof attribute);
        batch_append(batch, &due_ns, sizeof due_ns);
    }
}

void manifest_plan(struct batch *batch, const struct pack *pack, unsigned first_slot) {
    struct manifest_header header = {.stored_bytes = pack->stored_bytes,
                                     .continues = first_slot > 0};
    struct flow *flows[IPCRT_PACK_SLOTS];
    size_t first = batch->bytes.count;
    batch_append(batch, &header, sizeof header);
    manifests_made++;
    bool any_attribute = false;
    for (unsigned slot = first_slot; slot < pack->slots.count; slot++) {
        struct entry *entry = entry_or_null(pack->slots.at[slot]);
        if (!entry || entry->flags & VOIDED)
            continue;
        if (entry->flow->manifest_stamp != manifests_made) {
            entry->flow->manifest_stamp = manifests_made;
            flows[entry->flow->manifest_index = header.flows++] = entry->flow;
        }
        struct manifest_record record = record_of(entry);
        batch_append(batch, &record, sizeof record);
        header.records++;
        any_attribute |= entry->state == DELAYED;
    }
    for (unsigned i = 0; i < header.flows; i++) {
        struct manifest_flow sizes = {(uint16_t)strlen(flows[i]->queue->name),
                                      (uint16_t)flows[i]->origin->size};
        batch_append(batch, &sizes, sizeof sizes);
        batch_append(batch, flows[i]->queue->name, sizes.name_size);
        batch_append(batch, flows[i]->origin->bytes, sizes.origin_size);
    }
    if (any_attribute)
        append_attributes(batch, pack, first_slot);
    uint64_t row = pack->id << IPCRT_PIECE_BITS | (pack->pieces - 1u);
    memcpy(batch->bytes.at + first, &header, sizeof header);
    row_seal(batch->bytes.at + first, batch->bytes.count - first, row);
    batch_write(batch, IPCRT_PUT_MANIFEST, row, first);
}

/* A flow whose queue is gone leads to the dead letters. Returns how many were sound, and moves
 * `*cursor` past them. */
static unsigned restore_flows(const char **cursor, const char *end, unsigned count,
                              struct flow **flows) {
    for (unsigned i = 0; i < count; i++) {
        const char *at = *cursor;
        struct manifest_flow sizes;
        if ((size_t)(end - at) < sizeof sizes)
            return i;
        memcpy(&sizes, at, sizeof sizes);
        at += sizeof sizes;
        if (end - at < sizes.name_size + sizes.origin_size ||
            !origin_is_sound(at + sizes.name_size, sizes.origin_size))
            return i;
        struct table_node *node = table_find(&core.queues, at, sizes.name_size);
        struct origin *origin = ipcrt_origin_intern(at + sizes.name_size, sizes.origin_size);
        flows[i] = flow_acquire(node ? container_of(node, struct queue, node) : core.dead, origin);
        ipcrt_origin_release(origin);
        *cursor = at + sizes.name_size + sizes.origin_size;
    }
    return count;
}

static uint64_t monotonic_from_wall(uint64_t wall_ns) {
    return core.now_ns + MIN(MAX(wall_ns, core.wall_ns) - core.wall_ns, LONGEST_DELAY_NS);
}

static void restore_entry(struct pack *pack, const struct manifest_record *record,
                          struct flow *flow) {
    struct entry *entry = entry_new(flow, NULL);
    entry->order = record->order;
    entry->serial = record->serial;
    entry->created_ns = record->created_ns;
    entry->expires_ns = record->expires_ns;
    entry->correlation = record->correlation;
    entry->shape = record->shape;
    entry->deliveries = record->deliveries;
    entry->priority = record->priority & 15;
    entry->outcome = record->outcome & 15;
    entry->flags = (record->flags & (FROM_SENDER | SUSPECT)) | IPCRT_PERSISTENT |
                   (record->by_default ? BY_DEFAULT : 0) |
                   (record->flags & RECORD_DISPOSABLE ? DISPOSABLE : 0);
    entry->returned = true; /* takes are not stored */
    entry->due_ns = 0;
    pack_add(pack, entry, record->slot);
    if (flow->queue == core.dead && !entry->outcome) {
        entry_settle(entry, IPCRT_DELETED);
        entry->outcome = IPCRT_DELETED;
        entry->flags &= ~DISPOSABLE;
        entry->due_ns = NOT_HELD_BACK;
        entry->expires_ns = core.wall_ns;
        pack_changed(entry);
    } else if (entry->expires_ns && !entry->outcome) {
        entry->expires_ns = monotonic_from_wall(entry->expires_ns);
    }
    core.next_order = MAX(core.next_order, entry->order + 1);
    PUSH(restored, entry->self);
}

static bool restore_records(struct pack *pack, const char *at, const struct manifest_header *header,
                            struct flow **flows) {
    for (unsigned i = 0; i < header->records; i++) {
        struct manifest_record record;
        memcpy(&record, at + i * sizeof record, sizeof record);
        if (record.flow >= header->flows || record.priority >= IPCRT_PRIORITIES ||
            record.slot < pack->slots.count)
            return false;
        restore_entry(pack, &record, flows[record.flow]);
    }
    return true;
}

/* The records before `first_slot` were in earlier rows. */
static bool restore_attributes(struct pack *pack, size_t first_slot, const char *at,
                               const char *end) {
    while (at < end) {
        struct manifest_attribute attribute;
        uint64_t due_ns;
        if ((size_t)(end - at) < sizeof attribute + sizeof due_ns)
            return false;
        memcpy(&attribute, at, sizeof attribute);
        memcpy(&due_ns, at + sizeof attribute, sizeof due_ns);
        at += sizeof attribute + sizeof due_ns;
        if (attribute.kind != ATTRIBUTE_DUE || attribute.size != sizeof due_ns ||
            attribute.slot < first_slot || attribute.slot >= pack->slots.count ||
            !pack->slots.at[attribute.slot])
            return false;
        struct entry *entry = entry_at(pack->slots.at[attribute.slot]);
        if (entry->due_ns != NOT_HELD_BACK)
            entry->due_ns = monotonic_from_wall(due_ns);
    }
    return true;
}

bool ipcrt_restore_manifest(uint64_t row, const char *data, size_t size) {
    struct manifest_header header;
    if (size < sizeof header || !row_is_sound(data, size, row))
        return false;
    memcpy(&header, data, sizeof header);
    size_t records_end = sizeof header + header.records * sizeof(struct manifest_record);
    unsigned piece = row & ((1u << IPCRT_PIECE_BITS) - 1);
    struct pack *pack = pack_find(row >> IPCRT_PIECE_BITS);
    if (records_end > size || header.flows > IPCRT_PACK_SLOTS ||
        (header.continues ? !pack || pack->pieces != piece : pack != NULL))
        return false;
    pack = pack ? pack : pack_new(row >> IPCRT_PIECE_BITS);
    struct flow *flows[IPCRT_PACK_SLOTS];
    const char *at = data + records_end;
    size_t first_slot = pack->slots.count;
    unsigned flow_count = restore_flows(&at, data + size, header.flows, flows);
    bool sound = flow_count == header.flows &&
                 restore_records(pack, data + sizeof header, &header, flows) &&
                 restore_attributes(pack, first_slot, at, data + size);
    while (flow_count)
        flow_release(flows[--flow_count]);
    pack->pieces = pack->committed_pieces = (uint16_t)(piece + 1);
    pack->committed_slots = (uint16_t)pack->slots.count;
    pack_set_stored(pack, header.stored_bytes);
    return sound;
}

static int compare_order(const void *a, const void *b) {
    uint64_t of_a = entry_at(*(const handle *)a)->order, of_b = entry_at(*(const handle *)b)->order;
    return (of_a > of_b) - (of_a < of_b);
}

void ipcrt_restore_finish(void) {
    if (restored.count)
        qsort(restored.at, restored.count, sizeof(handle), compare_order);
    for (size_t i = 0; i < restored.count; i++) {
        struct entry *entry = entry_at(restored.at[i]);
        uint64_t due_ns = entry->due_ns;
        pool_insert(entry);
        if (due_ns > core.now_ns && !entry->flow->spool)
            entry_hold_back(entry, due_ns);
    }
    FREE_ARRAY(restored);
    packs_drop_empty();
}
