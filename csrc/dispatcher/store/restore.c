/* Start-up: making entries from the manifests. Their bodies stay on disk until they are needed. The
 * rows are input, and a row that is not sound is reported as damage. */
#include "manifest.h"
#include "store.h"

/* While it is being restored, the `due_ns` of a message that has just become a dead letter. */
#define NOT_HELD_BACK 1

static ARRAY(handle) restored;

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
        struct queue *queue = TABLE_FIND(struct queue, &all_queues.by_name, at, sizes.name_size);
        struct origin *origin = ipcrt_origin_intern(at + sizes.name_size, sizes.origin_size);
        flows[i] = flow_acquire(queue ? queue : all_queues.dead, origin);
        ipcrt_origin_release(origin);
        *cursor = at + sizes.name_size + sizes.origin_size;
    }
    return count;
}

static uint64_t monotonic_from_wall(uint64_t wall_ns) {
    return clocks.now_ns + MIN(MAX(wall_ns, clocks.wall_ns) - clocks.wall_ns, MAX_DELAY_NS);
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
    if (flow->queue == all_queues.dead && !entry->outcome) {
        entry_resolve(entry, IPCRT_DELETED);
        entry->outcome = IPCRT_DELETED;
        entry->flags &= ~DISPOSABLE;
        entry->due_ns = NOT_HELD_BACK;
        entry->expires_ns = clocks.wall_ns;
        pack_changed(entry);
    } else if (entry->expires_ns && !entry->outcome) {
        entry->expires_ns = monotonic_from_wall(entry->expires_ns);
    }
    all_queues.next_order = MAX(all_queues.next_order, entry->order + 1);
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
    if (size < sizeof header || !ipcrt_row_is_sound(row, data, size))
        return false;
    memcpy(&header, data, sizeof header);
    size_t records_end = sizeof header + header.records * sizeof(struct manifest_record);
    unsigned piece = row & ((1u << IPCRT_PIECE_BITS) - 1);
    struct pack *pack = pack_find(row >> IPCRT_PIECE_BITS);
    if (records_end > size || header.flows > IPCRT_PACK_SLOTS || (!pack && !packs_left()) ||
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
        if (due_ns > clocks.now_ns && !entry->flow->queue->kind.has_no_feeds)
            entry_hold_back(entry, due_ns);
    }
    FREE_ARRAY(restored);
    packs_drop_empty();
}
