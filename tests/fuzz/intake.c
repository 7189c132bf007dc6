/* Batches of records from a link, into each kind of queue. */
#include "dispatcher/link/wire.h"
#include "scene.h"

#define ORIGINS 3

/* Mostly it is framed and numbered properly, since one flaw refuses it whole. */
static size_t read_batch(struct input *input, char *records, size_t room, uint64_t *last) {
    unsigned count = INPUT_CHOICE(input, 24);
    if (!count) {
        *last = input_number(input, 8);
        return input_copy(input, records, input_number(input, 1));
    }
    size_t size = 0;
    for (struct wire_record record; count-- && room - size > sizeof record + 512;) {
        record = (struct wire_record){.number = *last += input_number(input, 1)};
        record.origin = (uint8_t)INPUT_CHOICE(input, ORIGINS + 1);
        record.flags = (uint8_t)input_number(input, 1);
        record.lifetime_ns = record.created_ns = input_number(input, INPUT_CHOICE(input, 9));
        record.shape.body = (uint32_t)input_number(input, 1);
        record.shape.correlation = (uint8_t)input_number(input, 1);
        memcpy(records + size, &record, WIRE_RECORD_BYTES);
        size += WIRE_RECORD_BYTES + ipcrt_shape_size(record.shape);
    }
    return size;
}

static void admit(struct input *input, uint64_t send_id, struct origin **origins) {
    char records[4096] = {0}, *bytes;
    struct ipcrt_intake intake = {.send_id = send_id, .received_ns = clocks.now_ns};
    intake.size = read_batch(input, records, sizeof records, &intake.last);
    unsigned options = (unsigned)input_number(input, 1);
    if (options & 1 && intake.size > WIRE_RECORD_BYTES) {
        intake.large = intake.size - WIRE_RECORD_BYTES;
        intake.size = WIRE_RECORD_BYTES;
        intake.body = ipcrt_body_new(NULL, intake.large, &bytes);
        memset(bytes, 0, intake.large);
    }
    char *exact = memcpy(must(malloc(intake.size)), records, intake.size);
    intake.records = exact;
    intake.queue = queues[OWN + INPUT_CHOICE(input, SYNCHRONOUS_OWN)];
    intake.persistent = options & 2 && intake.queue->kind.durable;
    intake.saving = options & 4;
    intake.outcomes[0] = options & 8 ? IPCRT_DENIED : 0;
    intake.priority = INPUT_CHOICE(input, IPCRT_PRIORITIES);
    intake.through = input_number(input, 1);
    intake.origin_count = ORIGINS;
    memcpy(intake.origins, origins, ORIGINS * sizeof *origins);
    enum ipcrt_intake_result result;
    do
        result = ipcrt_intake(&intake);
    while (result == IPCRT_INTAKE_MORE);
    CHECK(result != IPCRT_INTAKE_DONE || intake.through >= intake.last);
    if (intake.body)
        ipcrt_body_unpin(intake.body);
    free(exact);
    if (options & 16)
        scene_turn(options & 32 ? IPCRT_NOT_STORED : IPCRT_DONE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    scene_open();
    struct origin *origins[ORIGINS] = {scene_origin(1, "t", "q@s", ""),
                                       scene_origin(2, "u", "q@s", ""),
                                       scene_origin(3, "t", "q@s", "ipcrt.reply.1@far")};
    uint64_t send_ids = 0;
    while (input.left)
        admit(&input, ++send_ids, origins);
    while (send_ids)
        ipcrt_intake_cancel_wait(send_ids--);
    for (unsigned i = 0; i < ORIGINS; i++)
        ipcrt_origin_release(origins[i]);
    scene_close();
    return 0;
}
