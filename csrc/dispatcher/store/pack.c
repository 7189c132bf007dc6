/* Packs: which rows hold which entries, what a batch must write for them, and which of their bodies
 * are kept in memory. */
#include "store.h"

#define PACK_BYTES (512u << 10)
#define MAX_PACKED_BYTES (IPCRT_WIDE_BYTES / 4) /* a larger payload gets a pack to itself */
#define CHUNK_BYTES (1u << 20)
#define MAX_RESIDENT (UINT64_C(64) << 20)
#define MIN_GARBAGE (UINT64_C(16) << 20)
#define READ_AHEAD 4

struct pack_places pack_places;

static struct {
    struct table by_id;
    ARRAY(uint32_t) free_places;
    struct list changed, in_batch, resident;
    uint64_t last_id, stored_bytes, live_bytes, resident_bytes;
    size_t swept;
} packs;

void packs_init(void) {
    list_init(&packs.changed);
    list_init(&packs.in_batch);
    list_init(&packs.resident);
}

struct pack *pack_find(uint64_t id) {
    return TABLE_FIND(struct pack, &packs.by_id, &id, sizeof id);
}

/* An entry names its pack's place in PACK_BITS, and place 0 means none. */
size_t packs_left(void) {
    return ((size_t)1 << PACK_BITS) - MAX(pack_places.count, 1) + packs.free_places.count;
}

struct pack *pack_new(uint64_t id) {
    assert(packs_left());
    struct pack *pack = NEW(struct pack);
    pack->id = packs.last_id = id;
    pack->place = packs.free_places.count ? packs.free_places.at[--packs.free_places.count]
                                          : (uint32_t)MAX(pack_places.count, 1);
    SET_SLOT(pack_places, pack->place, pack);
    table_add(&packs.by_id, &pack->node, &pack->id, sizeof pack->id);
    return pack;
}

void pack_set_stored(struct pack *pack, uint64_t bytes) {
    packs.stored_bytes += bytes - pack->stored_bytes;
    pack->stored_bytes = bytes;
}

/* A sealed pack takes no more messages. */
static void pack_seal(struct pack *pack) {
    if (!pack->open_for)
        return;
    pack->open_for->open_pack = NULL;
    queue_release(pack->open_for);
    pack->open_for = NULL;
}

void pack_close(struct queue *queue) {
    if (queue->open_pack)
        pack_seal(queue->open_pack);
}

static void pack_set_resident(struct pack *pack, uint64_t bytes) {
    packs.resident_bytes += bytes - pack->resident_bytes;
    pack->resident_bytes = bytes;
    list_remove(&pack->in_resident);
    if (bytes)
        list_add(&packs.resident, &pack->in_resident);
}

static void pack_free(struct pack *pack) {
    pack_seal(pack);
    pack_set_stored(pack, 0);
    pack_set_resident(pack, 0);
    list_remove(&pack->in_changed);
    table_remove(&packs.by_id, &pack->node);
    pack_places.at[pack->place] = NULL;
    PUSH(packs.free_places, pack->place);
    free(pack->slots.at);
    free(pack);
}

void packs_deinit(void) {
    for (size_t place = 0; place < pack_places.count; place++)
        if (pack_places.at[place])
            pack_free(pack_places.at[place]);
    FREE_ARRAY(pack_places);
    free(packs.free_places.at);
    memset(&packs, 0, sizeof packs);
}

uint64_t pack_id(const struct entry *entry) { return pack_places.at[entry->pack]->id; }

void pack_add(struct pack *pack, struct entry *entry, unsigned slot) {
    while (pack->slots.count <= slot)
        PUSH(pack->slots, 0);
    pack->slots.at[slot] = entry->self;
    pack->live++;
    pack->live_bytes += piece_frame_size(entry_size(entry));
    packs.live_bytes += piece_frame_size(entry_size(entry));
    entry->pack = pack->place;
    entry->pack_slot = (uint8_t)slot;
}

void pack_changed(struct entry *entry) {
    if (entry->pack)
        list_add(&packs.changed, &pack_places.at[entry->pack]->in_changed);
}

void on_entry_changed(struct entry *entry) { pack_changed(entry); }

COLD void on_stored_entry_gone(struct entry *entry) {
    struct pack *pack = pack_places.at[entry->pack];
    if (--pack->live == 0 || !(entry->flags & OMITTED))
        pack_changed(entry);
    pack->slots.at[entry->pack_slot] = 0;
    pack->live_bytes -= piece_frame_size(entry_size(entry));
    packs.live_bytes -= piece_frame_size(entry_size(entry));
    entry->pack = 0;
}

bool packs_changed(void) { return !list_empty(&packs.changed); }

static void pack_place(struct entry *entry) {
    struct queue *queue = entry->flow->queue;
    size_t size = piece_frame_size(entry_size(entry));
    bool alone = entry_size(entry) > MAX_PACKED_BYTES;
    struct pack *pack = alone ? NULL : queue->open_pack;
    if (!pack || pack->slots.count == IPCRT_PACK_SLOTS || pack->stored_bytes + size > PACK_BYTES) {
        pack = pack_new(packs.last_id + 1);
        if (!alone) {
            pack_close(queue);
            queue->open_pack = pack;
            pack->open_for = queue;
            queue->references++;
        }
    }
    pack_add(pack, entry, (unsigned)pack->slots.count);
    pack_set_stored(pack, pack->stored_bytes + size);
    list_add(&packs.in_batch, &pack->in_batch);
}

static uint64_t pack_row(const struct pack *pack, unsigned piece) {
    return pack->id << IPCRT_PIECE_BITS | piece;
}

static void pack_plan_pieces(struct batch *batch, struct pack *pack) {
    size_t first = batch->parts.count;
    for (unsigned slot = pack->committed_slots; slot < pack->slots.count; slot++) {
        struct body *body = entry_at(pack->slots.at[slot])->body;
        for (uint32_t done = 0;; done += CHUNK_BYTES) {
            const uint8_t *data = (const uint8_t *)ipcrt_body_pin(body) + done;
            PUSH(batch->parts, {body, data, MIN(body->size - done, CHUNK_BYTES), (uint16_t)slot});
            if (body->size - done <= CHUNK_BYTES)
                break;
            PUSH(batch->writes, {IPCRT_PUT_PIECE, pack_row(pack, pack->pieces++), first++, 1});
        }
    }
    PUSH(batch->writes,
         {IPCRT_PUT_PIECE, pack_row(pack, pack->pieces++), first, batch->parts.count - first});
}

/* A few stragglers would otherwise keep their packs' space for ever. */
static void packs_plan_compaction(struct batch *batch) {
    for (unsigned looked = 0, planned = 0; looked < pack_places.count && planned < 16; looked++) {
        if (packs.stored_bytes - packs.live_bytes < MAX(packs.live_bytes, MIN_GARBAGE))
            return;
        struct pack *pack = pack_places.at[packs.swept++ % pack_places.count];
        if (!pack || !pack->live || pack->live_bytes > pack->stored_bytes / 2)
            continue;
        size_t first = batch->bytes.count;
        for (unsigned slot = 0; slot < IPCRT_PACK_SLOTS; slot++)
            PUSH(batch->bytes, slot < pack->slots.count && pack->slots.at[slot]);
        batch_write(batch, IPCRT_COMPACT, pack_row(pack, pack->pieces - 1u), first);
        pack_set_stored(pack, pack->live_bytes);
        pack_seal(pack);
        list_add(&packs.changed, &pack->in_changed);
        planned++;
    }
}

void packs_plan(struct batch *batch, bool may_compact) {
    for (size_t i = 0; i < batch->puts.count; i++)
        if (batch->puts.at[i]->state != OUTSIDE && batch->puts.at[i]->flags & IPCRT_PERSISTENT)
            pack_place(batch->puts.at[i]);
    EACH (struct pack, pack, &packs.in_batch, in_batch) {
        pack_plan_pieces(batch, pack);
        if (!list_linked(&pack->in_changed))
            manifest_plan(batch, pack, pack->committed_slots);
    }
    if (may_compact)
        packs_plan_compaction(batch);
    EACH (struct pack, pack, &packs.changed, in_changed) {
        list_remove(&pack->in_changed);
        list_add(&packs.in_batch, &pack->in_batch);
        PUSH(batch->writes, {IPCRT_DROP_MANIFESTS, pack_row(pack, 0), 0, 0});
        if (pack->live) {
            manifest_plan(batch, pack, 0);
        } else {
            pack_seal(pack);
            pack->pieces = 0;
            PUSH(batch->writes, {IPCRT_DROP_PIECES, pack_row(pack, 0), 0, 0});
        }
    }
}

static void packs_evict(void) {
    while (packs.resident_bytes > MAX_RESIDENT) {
        struct pack *pack = FIRST(&packs.resident, struct pack, in_resident);
        for (unsigned slot = 0; slot < pack->committed_slots; slot++) {
            struct entry *entry = entry_or_null(pack->slots.at[slot]);
            if (entry && entry->body && entry->state != OFFERED) {
                body_release(entry->body);
                entry->body = NULL;
            }
        }
        pack_set_resident(pack, 0);
    }
}

/* After a failure, the batch's new entries must already be gone. */
void packs_finish(bool committed) {
    EACH (struct pack, pack, &packs.in_batch, in_batch) {
        list_remove(&pack->in_batch);
        if (committed ? !pack->pieces : !pack->committed_pieces) {
            pack_free(pack);
        } else if (committed) {
            if (pack->slots.count > pack->committed_slots)
                pack_set_resident(pack, pack->live_bytes);
            pack->committed_pieces = pack->pieces;
            pack->committed_slots = (uint16_t)pack->slots.count;
        } else {
            pack_seal(pack);
            pack->pieces = pack->committed_pieces;
            pack->slots.count = pack->committed_slots;
            list_add(&packs.changed, &pack->in_changed);
        }
    }
    packs_evict();
}

/* Asks Python to read the entry's pack, and for those that its queue will need next. */
COLD void pack_load(struct entry *entry) {
    if (pack_places.at[entry->pack]->loading_slots)
        return;
    for (unsigned steps = 0, asked = 0;
         entry && asked < READ_AHEAD && steps < READ_AHEAD * IPCRT_PACK_SLOTS;
         entry = entry_or_null(entry->links[BY_POOL].next), steps++) {
        struct pack *pack = pack_places.at[entry->pack];
        if (entry->body || pack->loading_slots || entry_size(entry) > MAX_PACKED_BYTES)
            continue;
        pack->loading_slots = pack->committed_slots;
        NOTIFY(.kind = IPCRT_LOAD, .subject = pack->id);
        asked++;
    }
}

static void load_body(struct entry *entry, const struct piece_frame *frame) {
    size_t size = entry_size(entry), found = MIN(frame->size, size);
    uint8_t *bytes;
    entry->body = body_new(size, NULL, &bytes);
    entry->body->references++;
    entry->flow->queue->contents.gained = true;
    if (found)
        memcpy(bytes, frame->payload, found);
    memset(bytes + found, 0, size - found);
    queue_mark_dirty(entry->flow->queue);
    if (!frame->sound || frame->size != size)
        ipcrt_set_aside(entry->self, entry->order);
}

void ipcrt_pack_loaded(uint64_t id, const char *pieces, size_t size) {
    struct pack *pack = pack_find(id);
    if (!pack)
        return;
    struct piece_frame frames[IPCRT_PACK_SLOTS] = {0}, frame;
    for (size_t at = 0; piece_next_frame(pieces, size, &at, id, &frame);)
        if (frame.slot < IPCRT_PACK_SLOTS && !frames[frame.slot].sound)
            frames[frame.slot] = frame;
    for (unsigned slot = 0; slot < pack->slots.count; slot++) {
        struct entry *entry = entry_or_null(pack->slots.at[slot]);
        if (entry && entry->flow->queue->kind.available)
            entry->flow->queue->kind.available(entry);
        if (entry && !entry->body && slot < pack->loading_slots)
            load_body(entry, &frames[slot]);
        else if (entry)
            queue_mark_dirty(entry->flow->queue);
    }
    pack->loading_slots = 0;
    pack_set_resident(pack, pack->live_bytes);
    packs_evict();
}

/* A crash can come between a transaction's commit and the removal of a pack that it emptied. */
void packs_drop_empty(void) {
    for (size_t place = 0; place < pack_places.count; place++)
        if (pack_places.at[place] && !pack_places.at[place]->live)
            list_add(&packs.changed, &pack_places.at[place]->in_changed);
}
