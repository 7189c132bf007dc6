/* The journal: what must reach the disk, and who is waiting for that.
 *
 * One batch gathers while the store's thread writes the other. Nothing in a batch is offered or
 * confirmed before its commit. When a commit fails, its sends fail, with all that have gathered
 * since, and new ones are refused until Python says that the store has recovered. Its other changes
 * are tried again. */
#include <semaphore.h>
#include <sys/eventfd.h>

#include "../../shared/wait.h"
#include "store.h"

#define ACK_DELAY_NS (4 * MILLISECONDS) /* when nobody waits for them, acks gather this long */
#define RETRY_NS (250 * MILLISECONDS)

static struct {
    struct batch gathering, writing;
    bool in_flight, refusing;
    uint64_t cut, committed; /* counts of batches */
    uint64_t due_ns;
    /* between the threads */
    sem_t handed_over;
    int wake_fd;
    _Atomic uint32_t status, parked, stopped;
    /* the store thread's own */
    size_t next_write;
    ARRAY(uint8_t) piece;
    struct ipcrt_spin_wait spin;
} journal;

void journal_start(int wake_fd) {
    journal.wake_fd = wake_fd;
    sem_init(&journal.handed_over, 0, 0);
    packs_init();
}

static void batch_deinit(struct batch *batch) {
    free(batch->puts.at);
    free(batch->kept.at);
    free(batch->acks.at);
    free(batch->confirmations.at);
    free(batch->writes.at);
    free(batch->parts.at);
    free(batch->bytes.at);
}

void journal_deinit(void) {
    batch_deinit(&journal.gathering);
    batch_deinit(&journal.writing);
    free(journal.piece.at);
    sem_destroy(&journal.handed_over);
    memset(&journal, 0, sizeof journal);
    packs_deinit();
    keys_deinit();
}

bool journal_refuses(void) { return journal.refusing; }
void ipcrt_journal_accept(bool accept) { journal.refusing = !accept; }

void journal_put(struct entry *entry) {
    entry->flags |= STORING;
    PUSH(journal.gathering.puts, entry);
}

void journal_keep_on_failure(struct entry *entry) { PUSH(journal.gathering.kept, entry); }
void journal_put_ack(struct entry *entry) { PUSH(journal.gathering.acks, entry); }

void journal_confirm(struct party *party, uint64_t serial, bool flush) {
    party->references++;
    PUSH(journal.gathering.confirmations, {party, serial, flush, 0});
}

void journal_receipt(struct party *party, uint64_t serial, unsigned outcome) {
    party->references++;
    PUSH(journal.gathering.confirmations, {party, serial, false, (uint8_t)outcome});
}

void journal_acked(struct party *party) { party->last_batch = journal.cut + 1; }

COLD void journal_flush(struct party *party, uint64_t serial) {
    if (party->last_batch > journal.committed)
        journal_confirm(party, serial, true);
    else
        party_status(party, serial, IPCRT_DONE);
}

void ipcrt_journal_note(uint64_t note) {
    PUSH(journal.gathering.writes, {IPCRT_PUT_NOTE, note, 0, 0});
}

static void batch_resolve_puts(struct batch *batch, bool committed) {
    for (size_t i = 0, kept = 0; i < batch->puts.count; i++) {
        struct entry *entry = batch->puts.at[i];
        bool is_kept = kept < batch->kept.count && batch->kept.at[kept] == entry;
        kept += is_kept;
        entry->flags &= ~STORING;
        if (entry->state == OUTSIDE) {
            entry_free(entry);
        } else if (committed || is_kept) {
            entry_arrive(entry);
            queue_mark_dirty(entry->flow->queue);
            if (!committed)
                entry_keep_in_memory(entry);
        } else {
            entry_discard(entry, 0);
        }
    }
    batch->puts.count = batch->kept.count = 0;
}

static void batch_resolve_acks(struct batch *batch, bool committed) {
    for (size_t i = 0; i < batch->acks.count; i++) {
        struct entry *entry = batch->acks.at[i];
        if (committed) {
            entry_consume(entry);
            continue;
        }
        entry->flags &= ~(ACK_STAGED | OMITTED);
        if (!party_is_connected(entry->holder))
            entry_return(entry, false, 0);
    }
    batch->acks.count = 0;
}

/* With `flushes_wait`, flushes are left for the next batch to answer. */
static void batch_resolve(struct batch *batch, unsigned status, bool flushes_wait) {
    batch_resolve_puts(batch, status == IPCRT_DONE);
    batch_resolve_acks(batch, status == IPCRT_DONE);
    size_t count = batch->confirmations.count;
    batch->confirmations.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct confirmation confirmation = batch->confirmations.at[i];
        if (confirmation.flush && flushes_wait) {
            PUSH(journal.gathering.confirmations, confirmation);
            continue;
        }
        if (confirmation.outcome)
            party_receipt(confirmation.party, confirmation.serial,
                          status == IPCRT_DONE ? confirmation.outcome : IPCRT_DELETED);
        else
            party_status(confirmation.party, confirmation.serial, status);
        party_release(confirmation.party);
    }
}

/* Fails the sends that have gathered, and refuses new ones. */
static void journal_refuse(void) {
    journal.refusing = true;
    NOTIFY(.kind = IPCRT_STORE_FAILED);
    batch_resolve(&journal.gathering, IPCRT_NOT_STORED, true);
}

static void batch_finish(unsigned status) {
    struct batch *batch = &journal.writing;
    bool committed = status == IPCRT_DONE;
    if (committed) {
        journal.committed = journal.cut;
    } else {
        journal.due_ns = clocks.now_ns + RETRY_NS;
        journal_refuse();
    }
    batch_resolve(batch, status, !committed && batch->parts.count);
    for (size_t i = 0; i < batch->parts.count; i++)
        ipcrt_body_unpin(batch->parts.at[i].body);
    for (size_t i = 0; i < batch->writes.count; i++)
        if (batch->writes.at[i].kind == IPCRT_PUT_NOTE)
            NOTIFY(.kind = IPCRT_NOTED, .subject = batch->writes.at[i].row, .code = status);
    batch->parts.count = batch->writes.count = batch->bytes.count = 0;
    packs_finish(committed);
    keys_finish(committed);
    journal.in_flight = false;
}

bool journal_finished(void) {
    if (LIKELY(!journal.in_flight) || !ACQUIRE(journal.status)) /* pairs with ipcrt_batch_finish */
        return false;
    batch_finish(SWAP(journal.status, 0));
    return true;
}

static bool someone_waits(void) {
    const struct batch *batch = &journal.gathering;
    return batch->puts.count || batch->confirmations.count || batch->writes.count;
}

bool ipcrt_journal_idle(void) { return !journal.in_flight && !someone_waits() && !packs_changed(); }

/* Hands over what has gathered, if it is time. */
bool journal_run(void) {
    if (journal.in_flight || LIKELY(ipcrt_journal_idle()))
        return false;
    if (!someone_waits() && !journal.due_ns)
        journal.due_ns = clocks.now_ns + ACK_DELAY_NS;
    if (!someone_waits() && clocks.now_ns < journal.due_ns)
        return false;
    if (UNLIKELY(journal.gathering.puts.count > packs_left())) { /* each could need a pack */
        journal_refuse();
        keys_finish(false);
        return true;
    }
    struct batch emptied = journal.writing, *batch = &journal.writing;
    *batch = journal.gathering;
    journal.gathering = emptied;
    journal.due_ns = 0;
    journal.cut++;
    for (size_t i = 0; i < batch->acks.count; i++) {
        batch->acks.at[i]->flags |= OMITTED;
        pack_changed(batch->acks.at[i]);
    }
    packs_plan(batch, !journal.refusing);
    keys_plan(batch);
    journal.in_flight = true;
    if (batch->writes.count)
        sem_post(&journal.handed_over);
    else
        batch_finish(IPCRT_DONE);
    return true;
}

uint64_t journal_next_ns(void) {
    return journal.due_ns && !journal.in_flight && packs_changed() ? journal.due_ns : NEVER;
}

/* Returns whether the scan may sleep. */
bool journal_park(bool parked) {
    ANNOUNCE(journal.parked, parked);
    return !OBSERVE(journal.status);
}

void ipcrt_journal_stop(void) {
    STORE(journal.stopped, 1);
    sem_post(&journal.handed_over);
}

bool ipcrt_batch_await(void) {
    uint64_t start_ns = monotonic_ns(), now_ns = start_ns;
    uint64_t spin_ns = ipcrt_spin_wait_ns(&journal.spin, start_ns);
    while (now_ns - start_ns < spin_ns ? sem_trywait(&journal.handed_over)
                                       : sem_wait(&journal.handed_over))
        now_ns = ipcrt_spin_wait_yield(&journal.spin, now_ns);
    ipcrt_spin_wait_learn(&journal.spin, monotonic_ns() - start_ns);
    journal.next_write = 0;
    return !LOAD(journal.stopped);
}

bool ipcrt_batch_adds_messages(void) { return journal.writing.parts.count; }
void ipcrt_batch_rewind(void) { journal.next_write = 0; }

bool ipcrt_batch_next(struct ipcrt_write *write) {
    const struct batch *batch = &journal.writing;
    if (journal.next_write == batch->writes.count)
        return false;
    struct planned_write planned = batch->writes.at[journal.next_write++];
    *write = (struct ipcrt_write){planned.kind, planned.row, NULL, planned.count};
    if (planned.kind == IPCRT_PUT_PIECE) {
        journal.piece.count = 0;
        for (size_t i = planned.first; i < planned.first + planned.count; i++) {
            size_t size = piece_frame_size(batch->parts.at[i].size);
            piece_write_frame(EXTEND(journal.piece, size), &batch->parts.at[i],
                              planned.row >> IPCRT_PIECE_BITS);
        }
        write->data = (const char *)journal.piece.at;
        write->size = journal.piece.count;
    } else if (planned.count) {
        write->data = (const char *)batch->bytes.at + planned.first;
    }
    return true;
}

void ipcrt_batch_finish(unsigned status) {
    ANNOUNCE(journal.status, status); /* pairs with journal_park */
    if (OBSERVE(journal.parked))
        eventfd_write(journal.wake_fd, 1);
}
