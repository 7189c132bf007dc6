/* One connection as the dispatcher sees it: its lanes, what it is told, and its end. A closed
 * client lingers, without lanes, while origins or the journal refer to it. */
#include <sys/epoll.h>
#include <sys/mman.h>

#include "model.h"

#define MAX_UNREAD_EVENTS (4u << 20)

static struct ipcrt_app_counters counters_of_closed;

size_t ipcrt_lanes_size(void) { return sizeof(struct ipcrt_lanes); }

struct client *ipcrt_client_open(uint64_t number, int lanes_fd, int bell_fd,
                                 struct ipcrt_account *account,
                                 struct ipcrt_app_counters *counters) {
    struct ipcrt_lanes *lanes =
        mmap(NULL, sizeof *lanes, PROT_READ | PROT_WRITE, MAP_SHARED, lanes_fd, 0);
    if (lanes == MAP_FAILED)
        return NULL;
    struct client *client = NEW(struct client);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = client};
    if (epoll_ctl(core.epoll, EPOLL_CTL_ADD, bell_fd, &interest) < 0) {
        munmap(lanes, sizeof *lanes);
        free(client);
        return NULL;
    }
    *client = (struct client){.lanes = lanes,
                              .out = ipcrt_ring_out(lanes),
                              .bell = bell_fd,
                              .references = 1,
                              .number = number,
                              .account = account,
                              .counters = counters};
    list_init(&client->parcels);
    list_init(&client->route_list);
    list_init(&client->stocked);
    list_init(&client->debts);
    STORE(lanes->magic, IPCRT_MAGIC);
    STORE(lanes->parked, 1);
    return client;
}

void ipcrt_client_name(struct client *client, const char *name) {
    snprintf(client->name, sizeof client->name, "%s", name);
}

struct client *courier_new(void) {
    struct client *courier = NEW(struct client);
    *courier = (struct client){.references = 1, .counters = &counters_of_closed};
    list_init(&courier->parcels);
    return courier;
}

static void client_return_held(struct client *client, bool orderly) {
    for (handle at = client->held; at;) {
        struct entry *entry = entry_at(at);
        at = entry->links[BY_HOLDER].next;
        if (entry->flags & PLEDGED)
            continue; /* the commit under way decides */
        entry->flags |= orderly ? 0 : SUSPECT;
        entry_return(entry, !orderly, 0);
    }
}

void ipcrt_client_close(struct client *client, bool orderly) {
    for (struct parcel *parcel; (parcel = FIRST(&client->parcels, struct parcel, in_client));)
        parcel_abort(parcel, IPCRT_ROUTE_CLOSED);
    if (client->staged)
        parcel_finish(client->staged, 0);
    client_return_held(client, orderly);
    debts_fail(client);
    errands_drop(client);
    /* Its views may outlive the connection. */
    for (uint32_t loan = 0; loan < client->loans.count; loan++)
        loan_close(client, loan, true);
    client_publish(client);
    ANNOUNCE(client->lanes->closed, 1);
    epoll_ctl(core.epoll, EPOLL_CTL_DEL, client->bell, NULL);
    munmap(client->lanes, sizeof *client->lanes);
    client->lanes = NULL;
    client->counters = &counters_of_closed;
    list_remove(&client->in_active);
    FREE_ARRAY(client->events);
    FREE_ARRAY(client->routes);
    FREE_ARRAY(client->feeds);
    FREE_ARRAY(client->arenas);
    FREE_ARRAY(client->loans);
    FREE_ARRAY(client->free_loans);
    client_release(client);
}

void client_release(struct client *client) {
    if (--client->references == 0)
        free(client);
}

/* Nothing more of its is read. Python disconnects it. */
COLD void client_break(struct client *client, const char *offence) {
    if (!client->broken)
        PUSH(core.notices,
             {.kind = IPCRT_PROTOCOL_ERROR, .subject = client->number, .text = offence});
    client->broken = true;
}

COLD void client_tell(struct client *client, uint64_t serial, unsigned kind, unsigned code,
                      uint32_t detail) {
    if (client == core.courier && kind == IPCRT_STATUS)
        PUSH(core.notices, {.kind = IPCRT_INTAKE_STATUS, .subject = serial, .code = code});
    if (!client->lanes || client->broken)
        return;
    PUSH(client->events, {serial, (uint16_t)kind, (uint16_t)code, detail});
    if (client->events.count > MAX_UNREAD_EVENTS)
        client_break(client, "too many unread statuses and receipts");
    client_signal(client);
}

void client_status(struct client *client, uint64_t serial, unsigned status) {
    client_tell(client, serial, IPCRT_STATUS, status, IPCRT_NO_LIMIT);
}

void ipcrt_client_receipt(struct client *client, uint64_t serial, unsigned outcome) {
    client_tell(client, serial, IPCRT_RECEIPT, outcome, 0);
}

static size_t client_event_room(struct client *client) {
    uint64_t unread = client->event_head - OBSERVE(client->lanes->event_tail);
    if (unread <= IPCRT_EVENTS)
        return IPCRT_EVENTS - unread;
    client_break(client, "a position outside its events");
    return 0;
}

static void client_write_events(struct client *client) {
    size_t room = client_event_room(client), count = MIN(room, client->events.count);
    for (size_t i = 0; i < count; i++)
        client->lanes->events[client->event_head++ % IPCRT_EVENTS] = client->events.at[i];
    client->events.count -= count;
    if (count && client->events.count)
        memmove(client->events.at, client->events.at + count,
                client->events.count * sizeof *client->events.at);
    RELEASE(client->lanes->event_head, client->event_head); /* pairs with session_next_event */
}

/* Shows the app what this pass has done. Events appear only here, after the queues were served, so
 * an app that sees one also sees the offers and recalls that came of it. */
void client_publish(struct client *client) {
    list_remove(&client->in_signalled);
    if (client->events.count)
        client_write_events(client);
    ANNOUNCE(client->lanes->signal, ++client->signal); /* pairs with ipcrt_session_arm */
    ipcrt_bell_ring(&client->lanes->app_asleep, client->bell);
}

void ipcrt_client_announce(struct client *client) {
    RELEASE(client->lanes->control_count, ++client->control_count);
    client_signal(client);
}

void client_wake(struct client *client) {
    client->busy_ns = core.now_ns;
    if (list_linked(&client->in_active))
        return;
    STORE(client->lanes->parked, 0);
    list_add(&core.active, &client->in_active);
}

static bool client_has_work(struct client *client) {
    if (client->broken)
        return false;
    EACH (struct feed, feed, &client->stocked, in_client_stocked) {
        if (OBSERVE(feed->state->cursor) != feed->ring.tail)
            return true;
    }
    return OBSERVE(client->lanes->out_head) != client->out.tail ||
           (client->events.count && client_event_room(client));
}

/* Stops scanning its lane until the bell rings. False if there is work after all. */
bool client_park(struct client *client) {
    ANNOUNCE(client->lanes->parked, 1); /* pairs with ipcrt_session_ring */
    if (client_has_work(client)) {
        STORE(client->lanes->parked, 0);
        if (client->events.count)
            client_signal(client);
        return false;
    }
    list_remove(&client->in_active);
    return true;
}
