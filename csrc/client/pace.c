/* Keeping a fast sender close to a fast reader.
 *
 * A backlog that outgrows the cache makes every copy slower, and a sender that is only a little
 * quicker than its reader would build one and keep it. So a sender that is far ahead gives way for
 * a moment. If that does not help, the reader is slow or away, and the sender runs on unhindered
 * until the backlog has gone. A link is quick but confirms in bursts, so a sender that runs on
 * still measures how its backlog drains, and keeps within a link's window of a quick reader. */
#include "session.h"

#define MESSAGE_OVERHEAD 320u /* its entry and records */
#define CACHED_BYTES (8u << 20)
#define LOOK_EVERY_BYTES (256u << 10)
#define STALLED_NS (400 * MICROSECONDS)
#define MAX_PAUSE_NS (1500 * MICROSECONDS)
#define MEASURE_NS (10 * MILLISECONDS)
#define QUICK_BYTES (5u << 19) /* drained in that time */
#define BURST_NS (500 * MICROSECONDS)
#define BRIEF_NS (10 * MICROSECONDS)

static uint64_t session_backlog(struct ipcrt_session *session) {
    uint64_t unread = session->out.head - ACQUIRE(session->lanes->out_tail);
    return unread / sizeof(struct ipcrt_send) + LOAD(session->lanes->at_risk);
}

static void session_measure_reader(struct ipcrt_session *session, uint64_t backlog, size_t each,
                                   uint64_t now_ns) {
    uint64_t elapsed_ns = now_ns - session->measured_ns, drained = session->paced_count - backlog;
    if (elapsed_ns < MEASURE_NS)
        return;
    double bytes = (double)(int64_t)(drained - session->drained_count) * (double)each;
    session->reader_is_quick = bytes * MEASURE_NS >= (double)elapsed_ns * QUICK_BYTES;
    session->measured_ns = now_ns;
    session->drained_count = drained;
}

static uint64_t session_choose_pause(struct ipcrt_session *session, uint64_t now_ns) {
    size_t each = session->paced_size + MESSAGE_OVERHEAD;
    uint64_t most = MAX(CACHED_BYTES / each, 4), enough = most * 3 / 4;
    uint64_t backlog = session_backlog(session);
    bool pausing = session->pause_began_ns;
    bool too_long = pausing && now_ns - session->pause_began_ns > MAX_PAUSE_NS;
    session->running_free &= backlog > enough;
    if (session->running_free) {
        session_measure_reader(session, backlog, each, now_ns);
        return session->reader_is_quick && backlog > 2 * most && !too_long ? BURST_NS : 0;
    }
    if (backlog <= (pausing ? enough : most))
        return 0;
    if (!pausing || backlog < session->paused_backlog)
        session->progress_ns = now_ns;
    session->paused_backlog = backlog;
    session->running_free = too_long || now_ns - session->progress_ns > STALLED_NS;
    return session->running_free ? 0 : BRIEF_NS;
}

COLD uint64_t ipcrt_session_pause_ns(struct ipcrt_session *session) {
    if (session->unpaced_bytes < LOOK_EVERY_BYTES)
        return 0;
    uint64_t now_ns = monotonic_ns(), pause_ns = session_choose_pause(session, now_ns);
    if (!pause_ns)
        session->unpaced_bytes = session->pause_began_ns = 0;
    else if (!session->pause_began_ns)
        session->pause_began_ns = now_ns;
    return pause_ns;
}

bool ipcrt_session_count_sends(struct ipcrt_session *session, size_t count, size_t payload_size) {
    session->paced_count += count;
    session->paced_size = payload_size;
    session->unpaced_bytes += count * (payload_size + MESSAGE_OVERHEAD);
    return session->unpaced_bytes >= LOOK_EVERY_BYTES;
}

bool ipcrt_session_nearly_full(struct ipcrt_session *session) {
    struct ipcrt_ring *out = &session->out;
    if (out->head - out->tail > out->capacity * 3 / 4)
        out->tail = ACQUIRE(session->lanes->out_tail);
    return out->head - out->tail > out->capacity * 3 / 4;
}
