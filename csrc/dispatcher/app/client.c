/* What a client is told, and whether its lanes are scanned. Events gather here and reach the lanes
 * at the end of a pass. A client is *active* until it is parked, and then rings its bell. */

#include "../../shared/wait.h"
#include "app.h"

#define MAX_UNREAD_EVENTS (4u << 20)

struct clients clients;
struct pass this_pass;

void clients_init(int epoll) {
    clients.epoll = epoll;
    list_init(&clients.active);
    list_init(&clients.signalled);
    this_pass = (struct pass){0};
}

/* After a protocol error the client's lane is not read again, and Python disconnects it. */
COLD void client_break(struct client *client, const char *error) {
    if (!client->broken)
        NOTIFY(.kind = IPCRT_PROTOCOL_ERROR, .subject = client->number, .text = error);
    client->broken = true;
}

COLD void client_tell(struct party *party, uint64_t serial, unsigned kind, unsigned code,
                      uint32_t detail) {
    struct client *client = client_of(party);

    if (!client->lanes || client->broken)
        return;
    PUSH(client->events, {serial, (uint16_t)kind, (uint16_t)code, detail});
    if (client->events.count > MAX_UNREAD_EVENTS)
        client_break(client, "too many unread statuses and receipts");
    client_signal(client);
}

void ipcrt_client_receipt(struct client *client, uint64_t serial, unsigned outcome) {
    party_receipt(&client->party, serial, outcome);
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
    RELEASE(client->lanes->event_head,
            client->event_head); /* pairs with ipcrt_connection_next_event */
}

/* Shows the app what this pass has done. Events appear only here, after the queues were served, so
 * an app that sees one also sees the offers and recalls that came of it. */
void client_publish(struct client *client) {
    list_remove(&client->in_signalled);
    if (client->events.count)
        client_write_events(client);
    ANNOUNCE(client->lanes->signal, ++client->signal); /* pairs with ipcrt_connection_arm */
    ipcrt_bell_ring(&client->lanes->app_asleep, client->bell);
}

void ipcrt_client_announce(struct client *client) {
    RELEASE(client->lanes->control_count, ++client->control_count);
    client_signal(client);
}

void client_wake(struct client *client) {
    client->busy_ns = clocks.now_ns;
    if (list_linked(&client->in_active))
        return;
    STORE(client->lanes->parked, 0);
    list_add(&clients.active, &client->in_active);
}

static bool client_has_work(struct client *client) {
    if (client->broken)
        return false;
    EACH (struct feed, feed, &client->offering, in_client_offering) {
        if (OBSERVE(feed->state->cursor) != feed->ring.tail)
            return true;
    }
    return OBSERVE(client->lanes->out_head) != client->out.tail ||
           (client->events.count && client_event_room(client));
}

/* Stops scanning the client's lane until the bell rings. False if there is work after all. */
bool client_park(struct client *client) {
    ANNOUNCE(client->lanes->parked, 1); /* pairs with ipcrt_connection_ring */
    if (client_has_work(client)) {
        STORE(client->lanes->parked, 0);
        if (client->events.count)
            client_signal(client);
        return false;
    }
    list_remove(&client->in_active);
    return true;
}
