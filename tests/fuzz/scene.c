#include "scene.h"

#include "shared/identity.h"

#define ENOUGH_TURNS 6

struct queue *queues[PLACES];
static struct ipcrt_queue_counters counters[PLACES];

size_t input_copy(struct input *input, void *to, size_t size) {
    size = MIN(size, input->left);
    memcpy(to, input->at, size);
    input->at += size;
    input->left -= size;
    return size;
}

uint64_t input_number(struct input *input, size_t size) {
    uint64_t number = 0;
    input_copy(input, &number, size);
    return number;
}

struct origin *scene_origin(uint64_t prefix, const char *type, const char *to,
                            const char *reply_to) {
    const char *fields[] = {prefix % 2 ? "a@s" : "b@s", type, [IPCRT_TO_FIELD] = to,
                            [IPCRT_REPLY_TO_FIELD] = reply_to};
    char bytes[256], *end = mempcpy(bytes, &prefix, sizeof prefix);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        end = stpcpy(end, fields[i] ? fields[i] : "") + 1;
    return ipcrt_origin_intern(bytes, (size_t)(end - bytes));
}

void scene_open(void) {
    static const struct {
        const char *name;
        enum ipcrt_queue_kind kind;
        struct ipcrt_queue_settings settings;
        struct ipcrt_limit size, of_type;
    } plans[PLACES] = {
        [DEAD] = {"dead", IPCRT_DEAD_QUEUE, {0}, {.max = UNLIMITED}},
        [OWN] = {"own", IPCRT_TEMPORARY_QUEUE, {0}, {.max = 100}},
        [STANDING] = {"q", IPCRT_STANDING_QUEUE, {.retry_delay_ns = MILLISECONDS}, {.max = 100}},
        [TIGHT] = {"tight", IPCRT_STANDING_QUEUE, {0}, {.max = 2}, {1, IPCRT_REJECT, .type = "u"}},
        [DROPPING] = {"dropping",
                      IPCRT_STANDING_QUEUE,
                      {.keep_dropped = true, .ttl_ns = SECONDS},
                      {.max = 3, .strategy = IPCRT_DROP_OLDEST},
                      {1, IPCRT_DROP_NEWEST, .type = "u", .victim_type = "t"}},
        [SYNCHRONOUS_OWN] = {"synchronous", IPCRT_OWN_QUEUE, {0}, {.max = 0}},
        [REPLICATED] = {"replicated", IPCRT_REPLICATED_QUEUE, {0}, {.max = 4}},
        [OUTGOING] = {"outgoing", IPCRT_OUTGOING_QUEUE, {0}, {.max = 4}},
    };
    fake_now_ns = 0;
    rig_start();
    for (enum place place = 0; place < PLACES; place++) {
        struct ipcrt_queue_settings settings = plans[place].settings;
        struct ipcrt_limit limits[] = {
            {.max = place == DEAD ? UNLIMITED : 4096}, plans[place].size, plans[place].of_type};
        settings.max_deliveries = 2;
        queues[place] = rig_queue(plans[place].name, &counters[place], plans[place].kind, 1, 1);
        ipcrt_queue_configure(queues[place], &settings, limits, limits[2].max ? 3 : 2);
    }
}

void scene_turn(unsigned disk_status) {
    ipcrt_drain(NULL);
    ipcrt_scan(0);
    for (struct ipcrt_notice notice; ipcrt_next_notice(&notice);) {
        if (notice.origin)
            ipcrt_origin_release(notice.origin);
        if (notice.kind == IPCRT_LOAD)
            disk_load(notice.subject);
        if (notice.kind == IPCRT_STORE_FAILED)
            ipcrt_journal_accept(true);
    }
    disk_commit(disk_status);
}

void scene_quiesce(void) {
    for (unsigned turn = 0; turn < ENOUGH_TURNS || !ipcrt_journal_idle(); turn++) {
        CHECK(turn < 100);
        fake_now_ns += 100 * MILLISECONDS;
        scene_turn(IPCRT_DONE);
    }
}

void scene_close(void) {
    scene_quiesce();
    for (enum place place = PLACES; place--;)
        ipcrt_queue_delete(queues[place], IPCRT_DELETED);
    scene_quiesce();
    rig_stop();
    disk_wipe();
}
