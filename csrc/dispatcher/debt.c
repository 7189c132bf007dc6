/* Debts: requests that an app has taken and not yet replied to. A request is sent as if to confirm
 * "consumed", but only failure is reported: the reply is the news of success. So when an app goes,
 * the receipts of its debts fail, here or on the asker's system. */
#include "model.h"

struct debt {
    struct table_node node;
    struct list in_client;
    struct client *debtor;
    struct origin *origin;
    struct ipcrt_id id;
    uint16_t flags; /* the request's */
};

static struct table debts;

static struct debt *debt_find(struct ipcrt_id id) {
    struct table_node *node = table_find(&debts, &id, sizeof id);
    return node ? container_of(node, struct debt, node) : NULL;
}

bool debt_is_open(struct ipcrt_id id) { return debt_find(id); }

static void debt_end(struct debt *debt, unsigned outcome) {
    if (outcome)
        origin_confirm(debt->origin, debt->id.serial, debt->flags, outcome);
    table_remove(&debts, &debt->node);
    list_remove(&debt->in_client);
    debt->debtor->debt_count--;
    ipcrt_origin_release(debt->origin);
    free(debt);
}

void debt_open(const struct entry *request, struct client *taker) {
    if (taker->debt_count++ == IPCRT_MAX_UNANSWERED)
        debt_end(FIRST(&taker->debts, struct debt, in_client), IPCRT_EVICTED);
    struct debt *debt = NEW(struct debt);
    debt->debtor = taker;
    debt->origin = request->flow->origin;
    debt->origin->references++;
    debt->id = entry_id(request);
    debt->flags = request->flags;
    table_add(&debts, &debt->node, &debt->id, sizeof debt->id);
    list_add(&taker->debts, &debt->in_client);
}

/* The request is back in its queue, where another app may answer it. */
void debt_cancel(const struct entry *request) {
    struct debt *debt = debt_find(entry_id(request));
    if (debt)
        debt_end(debt, 0);
}

static struct ipcrt_id request_of(const struct entry *reply) {
    return ipcrt_id_parse(reply->body->data + reply->shape.body + reply->shape.headers);
}

void debt_pay(struct entry *reply) {
    if (reply->shape.correlation != IPCRT_ID_DIGITS || !reply->body)
        return;
    struct ipcrt_id id = request_of(reply);
    struct debt *debt = debt_find(id);
    if (debt && debt->debtor == reply->flow->origin->client) {
        debt_end(debt, 0);
        reply_follow(reply, id);
        reply->flags |= AWAITED;
    } else if (reply->flow->origin->from_afar && errand_close(id)) {
        reply->flags |= AWAITED;
    }
}

/* With its debt paid, nothing else would tell the asker, who is the queue's one reader. */
void reply_expired(struct entry *reply) {
    struct feed *feed = FIRST(&reply->flow->queue->line, struct feed, in_line);
    if (feed && reply->body)
        ipcrt_client_receipt(feed->client, request_of(reply).serial, IPCRT_EXPIRED);
}

void debts_fail(struct client *client) {
    for (struct debt *debt; (debt = FIRST(&client->debts, struct debt, in_client));)
        debt_end(debt, IPCRT_RECEIVER_GONE);
}
