/* Frames between the link protocol and the bridge manager. To the queues they are messages. */
#include "../app/app.h"
#include "../store/store.h"
#include "link.h"

#define BRIDGE_BUSY_NS MILLISECONDS

uint64_t frames_busy_until_ns;

static void bridge_note_work(size_t piece_frame_size) {
    if (piece_frame_size >= IPCRT_BULK_BYTES)
        frames_busy_until_ns = clocks.now_ns + BRIDGE_BUSY_NS;
}

void ipcrt_frame_send(struct queue *outbound, struct origin *origin, struct arena *arena,
                      const char *head, size_t head_size, const char *tail, size_t tail_size) {
    uint8_t *bytes;
    struct body *body = arena_new_body(arena, head_size + tail_size, &bytes);
    memcpy(bytes, head, head_size);
    memcpy(bytes + head_size, tail, tail_size);
    struct flow *flow = flow_acquire(outbound, origin);
    flow->audience = outbound->number;
    struct entry *entry = entry_new(flow, body);
    flow_release(flow);
    entry->serial = entry->priority = 0;
    entry_set_shape(entry, (struct ipcrt_shape){.body = body->size, .content = IPCRT_BYTES});
    room_admit(entry);
    entry_arrive(entry);
    bridge_note_work(body->size);
}

void ipcrt_frame_release(struct ipcrt_frame *frame) {
    if (frame->body)
        ipcrt_body_unpin(frame->body);
    frame->body = NULL;
}

bool ipcrt_frame_next(struct queue *inbound, struct ipcrt_frame *frame) {
    ipcrt_frame_release(frame);
    struct entry *entry = pool_first_ready(&inbound->pool, ALL_PRIORITIES);
    if (!entry) {
        ipcrt_queue_watch(inbound);
        return false;
    }
    *frame = (struct ipcrt_frame){.body = entry->body,
                                  .bytes = ipcrt_body_pin(entry->body),
                                  .size = entry->body->size,
                                  .id_prefix = entry->flow->origin->id_prefix};
    bridge_note_work(frame->size);
    entry_consume(entry);
    return true;
}
