/* Writing manifests: all that is known of a pack's messages but their payloads. */
#include "manifest.h"
#include "store.h"

static uint64_t manifests_made;

static struct manifest_record record_of(const struct entry *entry) {
    /* A receipt dies with the connection; only an answer by message is still owed. */
    unsigned kept = SUSPECT | (entry->flags & IPCRT_CONFIRM_BY_MESSAGE ? FROM_SENDER : 0);
    bool running = entry->expires_ns && !entry->outcome;
    return (struct manifest_record){
        .order = entry->order,
        .serial = entry->serial,
        .created_ns = entry->created_ns,
        .expires_ns = entry->expires_ns + (running ? clocks.wall_ns - clocks.now_ns : 0),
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
        uint64_t due_ns = entry->due_ns + clocks.wall_ns - clocks.now_ns;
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
        if (!entry || entry->flags & OMITTED)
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
