/* The linker sends the core's calls of clock_gettime and sem_post here. */
#include "fakes.h"

#include <semaphore.h>

uint64_t fake_now_ns, fake_chance;
struct disk disk;
static bool batch_waiting;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    uint64_t ns = fake_now_ns + (clock == CLOCK_REALTIME ? 1700000000 : 1000) * SECONDS;
    *time = (struct timespec){(time_t)(ns / SECONDS), (long)(ns % SECONDS)};
    return 0;
}

int __real_sem_post(sem_t *semaphore);
int __wrap_sem_post(sem_t *semaphore) {
    batch_waiting = true;
    return __real_sem_post(semaphore);
}

static char *copy_of(const char *data, size_t size) {
    return memcpy(must(malloc(size + 1)), data, size);
}

static void disk_put(uint32_t kind, uint64_t number, const char *data, size_t size) {
    struct row *at = EXTEND(disk.rows, 1);
    for (; at > disk.rows.at && at[-1].number >= number; at--) {
        CHECK(at[-1].number != number || at[-1].kind != kind);
        *at = at[-1];
    }
    *at = (struct row){kind, number, copy_of(data, size), size};
}

static bool row_of(const struct row *row, uint32_t kind, uint64_t pack) {
    return row->kind == kind && row->number >> IPCRT_PIECE_BITS == pack;
}

static void disk_drop(uint32_t kind, uint64_t pack) {
    size_t kept = 0;
    for (size_t i = 0; i < disk.rows.count; i++)
        if (row_of(&disk.rows.at[i], kind, pack))
            free(disk.rows.at[i].data);
        else
            disk.rows.at[kept++] = disk.rows.at[i];
    disk.rows.count = kept;
}

static char *disk_pieces(uint64_t pack, size_t *size) {
    ARRAY(char) all = {0};
    for (size_t i = 0; i < disk.rows.count; i++) {
        const struct row *row = &disk.rows.at[i];
        if (row_of(row, IPCRT_PUT_PIECE, pack))
            memcpy(EXTEND(all, row->size), row->data, row->size);
    }
    *size = all.count;
    return all.at ? all.at : must(malloc(1)); /* as from Python, never NULL */
}

static void disk_apply(const struct ipcrt_write *write) {
    uint64_t pack = write->row >> IPCRT_PIECE_BITS;
    if (write->kind <= IPCRT_PUT_KEYS) {
        disk_put(write->kind, write->row, write->data, write->size);
    } else if (write->kind == IPCRT_DROP_PIECES) {
        disk_drop(IPCRT_PUT_PIECE, pack);
    } else if (write->kind == IPCRT_DROP_MANIFESTS) {
        disk_drop(IPCRT_PUT_MANIFEST, pack);
    } else if (write->kind == IPCRT_COMPACT) {
        size_t size;
        char *pieces = disk_pieces(pack, &size);
        size = ipcrt_piece_compact(pieces, size, pack, write->data);
        disk_drop(IPCRT_PUT_PIECE, pack);
        disk_put(IPCRT_PUT_PIECE, write->row, pieces, size);
        free(pieces);
    }
}

void disk_commit(unsigned status) {
    if (!batch_waiting)
        return;
    batch_waiting = false;
    CHECK(ipcrt_batch_await());
    for (struct ipcrt_write write; ipcrt_batch_next(&write);)
        if (status == IPCRT_DONE)
            disk_apply(&write);
    ipcrt_batch_finish(status);
}

void disk_load(uint64_t pack) {
    size_t size;
    char *pieces = disk_pieces(pack, &size);
    ipcrt_pack_loaded(pack, pieces, size);
    free(pieces);
}

bool disk_read(const struct ipcrt_message *message, char *payload) {
    size_t filled = 0;
    for (size_t i = 0; i < disk.rows.count; i++) {
        const struct row *row = &disk.rows.at[i];
        if (row_of(row, IPCRT_PUT_PIECE, message->pack) &&
            !ipcrt_piece_read(row->data, row->size, message->pack, message->pack_slot, payload,
                              message->size, &filled))
            return false;
    }
    return filled == message->size;
}

void disk_restore(void) {
    for (size_t i = 0; i < disk.rows.count; i++) {
        const struct row *row = &disk.rows.at[i];
        if (row->kind == IPCRT_PUT_MANIFEST)
            CHECK(ipcrt_restore_manifest(row->number, row->data, row->size));
        else if (row->kind == IPCRT_PUT_KEYS)
            CHECK(ipcrt_restore_keys(row->number, row->data, row->size));
    }
    ipcrt_restore_finish();
}

struct disk disk_copy(void) {
    struct disk copy = {0};
    for (size_t i = 0; i < disk.rows.count; i++) {
        struct row row = disk.rows.at[i];
        row.data = copy_of(row.data, row.size);
        PUSH(copy.rows, row);
    }
    return copy;
}

void disk_wipe(void) {
    for (size_t i = 0; i < disk.rows.count; i++)
        free(disk.rows.at[i].data);
    FREE_ARRAY(disk.rows);
}
