/* The start and end of a client, and of its arenas. A closed client stays, without lanes, while
 * origins or the journal refer to it. */
#include <sys/epoll.h>
#include <sys/mman.h>

#include "app.h"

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
    if (epoll_ctl(clients.epoll, EPOLL_CTL_ADD, bell_fd, &interest) < 0) {
        munmap(lanes, sizeof *lanes);
        free(client);
        return NULL;
    }
    *client = (struct client){.party = {.references = 1,
                                        .shared_at_risk = &lanes->at_risk,
                                        .counters = counters,
                                        .name = client->name,
                                        .tell = client_tell},
                              .lanes = lanes,
                              .out = ipcrt_ring_out(lanes),
                              .bell = bell_fd,
                              .number = number,
                              .account = account};
    list_init(&client->pending_sends);
    list_init(&client->route_list);
    list_init(&client->offering);
    list_init(&client->open_requests);
    STORE(lanes->magic, IPCRT_MAGIC);
    STORE(lanes->parked, 1);
    return client;
}

void ipcrt_client_name(struct client *client, const char *name) {
    snprintf(client->name, sizeof client->name, "%s", name);
}

static void return_held(struct client *client, bool orderly) {
    for (handle at = client->party.held; at;) {
        struct entry *entry = entry_at(at);
        at = entry->links[BY_HOLDER].next;
        if (entry->flags & ACK_STAGED)
            continue; /* the commit under way decides */
        entry->flags |= orderly ? 0 : SUSPECT;
        entry_return(entry, !orderly, 0);
    }
}

void ipcrt_client_close(struct client *client, bool orderly) {
    for (struct pending_send *pending;
         (pending = FIRST(&client->pending_sends, struct pending_send, in_client));)
        pending_abort(pending, IPCRT_ROUTE_CLOSED);
    if (client->staged)
        pending_finish(client->staged, 0);
    return_held(client, orderly);
    requests_fail(client);
    on_client_closing(client);
    /* The app's views of leased bodies may outlive the connection. */
    for (uint32_t lease = 0; lease < client->leases.count; lease++)
        lease_close(client, lease, true);
    client_publish(client);
    ANNOUNCE(client->lanes->closed, 1);
    epoll_ctl(clients.epoll, EPOLL_CTL_DEL, client->bell, NULL);
    munmap(client->lanes, sizeof *client->lanes);
    client->lanes = NULL;
    client->party.shared_at_risk = NULL;
    client->party.counters = &counters_of_closed;
    list_remove(&client->in_active);
    FREE_ARRAY(client->events);
    FREE_ARRAY(client->routes);
    FREE_ARRAY(client->feeds);
    FREE_ARRAY(client->arenas);
    FREE_ARRAY(client->leases);
    FREE_ARRAY(client->free_leases);
    party_release(&client->party);
}

struct arena *ipcrt_arena_open(struct client *client, unsigned slot, int fd, size_t size,
                               uint32_t number, uint64_t audience) {
    assert(slot < IPCRT_ARENAS && !SLOT(client->arenas, slot));
    struct arena *arena = arena_map(fd, size, PROT_READ, number, audience);
    if (!arena)
        return NULL;
    arena->sender = client;
    arena->slot = slot;
    arena->account = client->account;
    arena->released = client->lanes->released[slot];
    for (unsigned page = 0; page < IPCRT_ARENA_PAGES; page++)
        STORE(arena->released[page], 0);
    SET_SLOT(client->arenas, slot, arena);
    return arena;
}

void ipcrt_arena_retire(struct arena *arena, bool shareable) {
    if (arena->sender) {
        /* A send on credit may have returned with its record still in the lane. */
        EACH (struct route, route, &arena->sender->route_list, in_client) {
            if (route->audience == arena->audience)
                recall_route_credit(route);
        }
        arena->sender->arenas.at[arena->slot] = NULL;
        arena->sender = NULL;
    }
    arena_retire(arena);
    if (!shareable)
        arena->audience = 0;
}
