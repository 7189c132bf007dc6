/* The store layer: what the dispatcher writes to disk, and reads back. Python runs the SQL.
 *
 * Persistent messages are kept in *packs* of up to 256. A pack's payloads are written once, as
 * checksummed frames in *pieces*; its *manifest* lists the messages that still exist, and is what
 * an ack or a move rewrites. The *journal* gathers changes into a *batch*, which the store's thread
 * commits as one transaction while the next one gathers. docs/store.md describes the format. */
#ifndef IPCRT_STORE_H
#define IPCRT_STORE_H

#include "../queue/queue.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the store is little-endian");

struct pack {
    uint64_t id;
    uint32_t place; /* in pack_places */
    uint16_t live;
    uint16_t pieces, committed_pieces, committed_slots;
    uint16_t loading_slots; /* how many slots the read under way covers */
    uint64_t stored_bytes, live_bytes, resident_bytes;
    ARRAY(handle) slots;
    struct queue *open_for;
    struct table_node node;
    struct list in_changed, in_batch, in_resident;
};

/* Part or all of one payload. The body is pinned until the batch ends. */
struct part {
    struct body *body;
    const uint8_t *data;
    uint32_t size;
    uint16_t slot;
};

struct planned_write {
    enum ipcrt_write_kind kind;
    uint64_t row;
    size_t first, count; /* of `parts` for a piece, else of `bytes` */
};

struct confirmation {
    struct party *party;
    uint64_t serial;
    bool flush;
    uint8_t outcome; /* if not 0, it is a receipt */
};

struct batch {
    ARRAY(struct entry *) puts;
    ARRAY(struct entry *) kept; /* the puts that outlive a failed commit */
    ARRAY(struct entry *) acks;
    ARRAY(struct confirmation) confirmations;
    /* The store's thread reads only these three. */
    ARRAY(struct planned_write) writes;
    ARRAY(struct part) parts;
    ARRAY(uint8_t) bytes;
};

/* Plans a write of the bytes added since `first`. */
static inline void batch_write(struct batch *batch, enum ipcrt_write_kind kind, uint64_t row,
                               size_t first) {
    PUSH(batch->writes, {kind, row, first, batch->bytes.count - first});
}

static inline void batch_append(struct batch *batch, const void *bytes, size_t size) {
    memcpy(EXTEND(batch->bytes, size), bytes, size);
}

/* Manifests and keys start with a checksum of the rest, which also ties them to their row. */
static inline void row_seal(uint8_t *data, size_t size, uint64_t row) {
    uint64_t checksum = hash_bytes(data + sizeof checksum, size - sizeof checksum, row);
    memcpy(data, &checksum, sizeof checksum);
}

/* The files follow, lowest first. piece.c: */
struct piece_frame {
    const uint8_t *payload;
    uint32_t size;
    unsigned slot;
    bool sound;
};
size_t piece_frame_size(size_t payload_size);
void piece_write_frame(uint8_t *to, const struct part *part, uint64_t pack);
bool piece_next_frame(const char *piece, size_t size, size_t *at, uint64_t pack,
                      struct piece_frame *frame);

/* manifest.c */
void manifest_plan(struct batch *batch, const struct pack *pack, unsigned first_slot);

/* keys.c */
bool keys_contain(const uint64_t key[2]);
void keys_add(const uint64_t key[2]);
void keys_plan(struct batch *batch);
void keys_finish(bool committed);
void keys_deinit(void);

/* pack.c */
extern NAMED_ARRAY(pack_places, struct pack *) pack_places;
void packs_init(void);
void packs_deinit(void);
struct pack *pack_find(uint64_t id);
size_t packs_left(void); /* how many more pack_new may make */
struct pack *pack_new(uint64_t id);
void pack_add(struct pack *pack, struct entry *entry, unsigned slot);
void pack_set_stored(struct pack *pack, uint64_t bytes);
void pack_changed(struct entry *entry);
void pack_load(struct entry *entry);
void pack_close(struct queue *queue);
uint64_t pack_id(const struct entry *entry);
bool packs_changed(void);
void packs_plan(struct batch *batch, bool may_compact);
void packs_finish(bool committed);
void packs_drop_empty(void);

/* journal.c */
void journal_start(int wake_fd);
bool journal_refuses(void);
void journal_put(struct entry *entry);
void journal_keep_on_failure(struct entry *entry); /* once it has been put */
void journal_put_ack(struct entry *entry);
void journal_confirm(struct party *party, uint64_t serial, bool flush);
/* The outcome is IPCRT_DELETED instead if the commit fails. */
void journal_receipt(struct party *party, uint64_t serial, unsigned outcome);
void journal_acked(struct party *party);
void journal_flush(struct party *party, uint64_t serial);
bool journal_finished(void);
bool journal_run(void);
uint64_t journal_next_ns(void);
bool journal_park(bool parked);
void journal_deinit(void);

#endif
