#include "rig.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

char rig_context[64];
static _Atomic uint32_t alive;
static int python_fd;

void check_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: %s: failed: %s\n", file, line, rig_context, condition);
    abort();
}

void rig_start(void) {
    python_fd = eventfd(0, 0);
    CHECK(ipcrt_start(python_fd, &alive));
}

void rig_stop(void) {
    CHECK(!all_queues.by_name.count && !ipcrt_volatile_count());
    ipcrt_stop();
    close(python_fd);
}

struct queue *rig_queue(const char *name, struct ipcrt_queue_counters *counters,
                        enum ipcrt_queue_kind kind, uint64_t size, uint64_t max_bytes) {
    static uint64_t queues_made;
    *counters = (struct ipcrt_queue_counters){0};
    struct queue *queue = ipcrt_queue_new(kind, ++queues_made, name, counters);
    struct ipcrt_queue_settings settings = {.max_deliveries = 10};
    struct ipcrt_limit limits[] = {{.max = max_bytes}, {.max = size}};
    ipcrt_queue_configure(queue, &settings, limits, COUNT_OF(limits));
    return queue;
}

struct origin *rig_origin(uint64_t prefix, const char *sender, const char *type) {
    char bytes[64];
    memcpy(bytes, &prefix, sizeof prefix);
    char *end = stpcpy(stpcpy(bytes + sizeof prefix, sender) + 1, type) + 1;
    return ipcrt_origin_intern(bytes, (size_t)(end - bytes));
}

void *rig_shared_memory(size_t size, int *fd) {
    *fd = memfd_create("test", 0);
    CHECK(ftruncate(*fd, (off_t)size) == 0);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

void app_open(struct app *app, uint64_t number, struct ipcrt_account *account) {
    int fd;
    struct ipcrt_lanes *lanes = rig_shared_memory(ipcrt_lanes_size(), &fd);
    *app = (struct app){.number = number};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, app->bells) == 0);
    CHECK(app->client = ipcrt_client_open(number, fd, app->bells[0], account, &app->counters));
    ipcrt_connection_init(&app->connection, lanes, &alive, app->bells[1]);
    close(fd);
}

void app_free(struct app *app) {
    munmap(app->connection.lanes, ipcrt_lanes_size());
    close(app->bells[0]);
    close(app->bells[1]);
    app->client = NULL;
}

struct route *app_route(struct app *app, unsigned slot, const char *sender, const char *type,
                        struct queue **queues, size_t count) {
    struct origin *origin = rig_origin(app->number, sender, type);
    struct ipcrt_target targets[count];
    for (size_t i = 0; i < count; i++)
        targets[i] = (struct ipcrt_target){queues[i], origin, {[8] = (char)i}, true};
    struct route *route = ipcrt_route_open(app->client, slot, targets, count, AUDIENCE);
    ipcrt_origin_release(origin);
    return route;
}

uint64_t app_send(struct app *app, struct ipcrt_send send, const uint64_t key[2],
                  const void *payload) {
    uint8_t flags = send.record.flags;
    size_t header = sizeof send + (flags & IPCRT_KEYED ? IPCRT_KEY_BYTES : 0);
    size_t carried = flags & IPCRT_IN_ARENA ? 0 : ipcrt_shape_size(send.shape);
    uint64_t serial;
    uint8_t *record = ipcrt_connection_append(&app->connection, header + carried, 0, &serial);
    if (!record)
        return NEVER;
    send.record = ipcrt_record(IPCRT_SEND, flags, send.record.argument, header + carried);
    memcpy(record, &send, sizeof send);
    if (flags & IPCRT_KEYED)
        memcpy(record + sizeof send, key, IPCRT_KEY_BYTES);
    memcpy(record + header, payload, carried);
    return serial;
}

uint64_t app_note(struct app *app, uint8_t kind, uint8_t flags, uint32_t argument) {
    return ipcrt_connection_note(&app->connection, kind, flags, argument, NULL, 0);
}
