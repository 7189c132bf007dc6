/* Keeping a fast sender close to a fast reader.
 *
 * A backlog that outgrows the cache makes every copy slower, and a sender that is only a little
 * quicker than its reader would build one and keep it. So a sender that is far ahead gives way for
 * a moment. If that does not help, the reader is slow or away, and the sender runs on unhindered
 * until the backlog has gone. A link is quick but confirms in bursts, so a sender that runs on
 * still measures how its backlog drains, and keeps within a link's window of a quick reader. */
#include "client.h"

#define MESSAGE_OVERHEAD 320u /* a message's entry and records */
#define CACHED_BYTES (8u << 20)
#define LOOK_EVERY_BYTES (256u << 10)
#define STALLED_NS (400 * MICROSECONDS)
#define MAX_PAUSE_NS (1500 * MICROSECONDS)
#define MEASURE_NS (10 * MILLISECONDS)
#define QUICK_BYTES (5u << 19) /* what a quick reader drains in MEASURE_NS */
#define BURST_NS (500 * MICROSECONDS)
#define BRIEF_NS (10 * MICROSECONDS)

static void pace_measure_reader(struct ipcrt_pace *pace, uint64_t backlog, size_t each,
                                uint64_t now_ns) {
    uint64_t elapsed_ns = now_ns - pace->measured_ns, drained = pace->sent_count - backlog;
    if (elapsed_ns < MEASURE_NS)
        return;
    double bytes = (double)(int64_t)(drained - pace->drained_count) * (double)each;
    pace->reader_is_quick = bytes * MEASURE_NS >= (double)elapsed_ns * QUICK_BYTES;
    pace->measured_ns = now_ns;
    pace->drained_count = drained;
}

static uint64_t pace_choose_pause(struct ipcrt_pace *pace, uint64_t backlog, uint64_t now_ns) {
    size_t each = pace->payload_size + MESSAGE_OVERHEAD;
    uint64_t max = MAX(CACHED_BYTES / each, 4), enough = max * 3 / 4;
    bool pausing = pace->pause_began_ns;
    bool too_long = pausing && now_ns - pace->pause_began_ns > MAX_PAUSE_NS;
    pace->running_free &= backlog > enough;
    if (pace->running_free) {
        pace_measure_reader(pace, backlog, each, now_ns);
        return pace->reader_is_quick && backlog > 2 * max && !too_long ? BURST_NS : 0;
    }
    if (backlog <= (pausing ? enough : max))
        return 0;
    if (!pausing || backlog < pace->paused_backlog)
        pace->progress_ns = now_ns;
    pace->paused_backlog = backlog;
    pace->running_free = too_long || now_ns - pace->progress_ns > STALLED_NS;
    return pace->running_free ? 0 : BRIEF_NS;
}

COLD uint64_t ipcrt_connection_pause_ns(struct ipcrt_connection *connection) {
    struct ipcrt_pace *pace = &connection->pace;
    if (pace->unpaced_bytes < LOOK_EVERY_BYTES)
        return 0;
    uint64_t unread = connection->out.head - ACQUIRE(connection->lanes->out_tail);
    uint64_t backlog = unread / sizeof(struct ipcrt_send) + LOAD(connection->lanes->at_risk);
    uint64_t now_ns = monotonic_ns(), pause_ns = pace_choose_pause(pace, backlog, now_ns);
    if (!pause_ns)
        pace->unpaced_bytes = pace->pause_began_ns = 0;
    else if (!pace->pause_began_ns)
        pace->pause_began_ns = now_ns;
    return pause_ns;
}

bool ipcrt_pace_count(struct ipcrt_pace *pace, size_t count, size_t payload_size) {
    pace->sent_count += count;
    pace->payload_size = payload_size;
    pace->unpaced_bytes += count * (payload_size + MESSAGE_OVERHEAD);
    return pace->unpaced_bytes >= LOOK_EVERY_BYTES;
}

bool ipcrt_connection_nearly_full(struct ipcrt_connection *connection) {
    struct ipcrt_ring *out = &connection->out;
    if (out->head - out->tail > out->capacity * 3 / 4)
        out->tail = ACQUIRE(connection->lanes->out_tail);
    return out->head - out->tail > out->capacity * 3 / 4;
}
