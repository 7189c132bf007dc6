/* What every test needs: a dispatcher, queues and apps, set up as Python would. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "client/client.h"
#include "dispatcher/app/app.h"
#include "dispatcher/store/store.h"

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
_Noreturn void check_failed(const char *condition, const char *file, int line);
extern char rig_context[64]; /* printed with a failure */

#define UNLIMITED UINT64_MAX
#define ARENA_BYTES (1u << 20)
#define AUDIENCE 1

struct app {
    uint64_t number; /* also the prefix of its message ids */
    struct client *client;
    struct ipcrt_connection connection;
    struct ipcrt_app_counters counters;
    int bells[2];
};

void rig_start(void);
void rig_stop(void);
struct queue *rig_queue(const char *name, struct ipcrt_queue_counters *counters,
                        enum ipcrt_queue_kind kind, uint64_t size, uint64_t max_bytes);
struct origin *rig_origin(uint64_t prefix, const char *sender, const char *type);
void *rig_shared_memory(size_t size, int *fd);

void app_open(struct app *app, uint64_t number, struct ipcrt_account *account);
/* Once the dispatcher has closed the client, and the app has read its last events. */
void app_free(struct app *app);
struct route *app_route(struct app *app, unsigned slot, const char *sender, const char *type,
                        struct queue **queues, size_t count);
/* These append a record and return its serial, or NEVER. The caller publishes. */
uint64_t app_send(struct app *app, struct ipcrt_send send, const uint64_t key[2],
                  const void *payload);
uint64_t app_note(struct app *app, uint8_t kind, uint8_t flags, uint32_t argument);

#endif
