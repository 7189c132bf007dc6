/* Open requests: those that an app has taken and not yet replied to. A request is sent as if to
 * confirm "consumed", but only failure is reported: the reply is the news of success. So when an
 * app goes, the receipts of its open requests fail, here or on the requester's system. */
#include "app.h"

struct open_request {
    struct table_node node;
    struct list in_client;
    struct client *taker;
    struct origin *origin;
    struct ipcrt_id id;
    uint16_t flags; /* the request's */
};

static struct table open_requests;

static struct open_request *request_find(struct ipcrt_id id) {
    return TABLE_FIND(struct open_request, &open_requests, &id, sizeof id);
}

bool request_is_open(struct ipcrt_id id) { return request_find(id); }

static void request_close(struct open_request *open, unsigned outcome) {
    if (outcome)
        origin_confirm(open->origin, open->id.serial, open->flags, outcome);
    table_remove(&open_requests, &open->node);
    list_remove(&open->in_client);
    open->taker->open_request_count--;
    ipcrt_origin_release(open->origin);
    free(open);
}

void request_open(const struct entry *request, struct client *taker) {
    if (taker->open_request_count++ == IPCRT_MAX_UNANSWERED)
        request_close(FIRST(&taker->open_requests, struct open_request, in_client), IPCRT_EVICTED);
    struct open_request *open = NEW(struct open_request);
    open->taker = taker;
    open->origin = request->flow->origin;
    open->origin->references++;
    open->id = entry_id(request);
    open->flags = request->flags;
    table_add(&open_requests, &open->node, &open->id, sizeof open->id);
    list_add(&taker->open_requests, &open->in_client);
}

/* The request is back in its queue, where another app may answer it. */
void on_request_returned(const struct entry *request) {
    struct open_request *open = request_find(entry_id(request));
    if (open)
        request_close(open, 0);
}

static struct ipcrt_id request_of(const struct entry *reply) {
    return ipcrt_id_parse(reply->body->data + reply->shape.body + reply->shape.headers);
}

void on_reply_admitted(struct entry *reply) {
    if (reply->shape.correlation != IPCRT_ID_DIGITS || !reply->body)
        return;
    struct ipcrt_id id = request_of(reply);
    struct open_request *open = request_find(id);
    if (open && &open->taker->party == reply->flow->origin->party) {
        request_close(open, 0);
        on_request_answered(reply, id);
        reply->flags |= AWAITED;
    } else if (reply->flow->origin->remote && on_remote_reply(id)) {
        reply->flags |= AWAITED;
    }
}

/* With the request closed, nothing else would tell the requester, who is the queue's one reader. */
void on_reply_expired(struct entry *reply) {
    struct feed *feed = FIRST(&reply->flow->queue->readers.line, struct feed, in_line);
    if (feed && reply->body)
        ipcrt_client_receipt(feed->client, request_of(reply).serial, IPCRT_EXPIRED);
}

void requests_fail(struct client *client) {
    for (struct open_request *open;
         (open = FIRST(&client->open_requests, struct open_request, in_client));)
        request_close(open, IPCRT_RECEIVER_GONE);
}
