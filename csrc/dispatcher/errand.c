/* Across a link, a reply or a "consumed" receipt can be lost. So the sender's system keeps an
 * errand for each message that awaits one, and the others keep a trail for each entry that is such
 * a message or its reply. ipcrt/_daemon/dispatcher/links/inquiries.py compares the two. */
#include "model.h"

/* An answer that took another way than the report of its absence has this long to arrive. */
#define MISSING_GRACE_NS (SECONDS / 2)

struct errand {
    struct table_node node;
    struct list in_abroad; /* once its message has arrived */
    struct origin *origin;
    struct ipcrt_id id;
    uint64_t missed_ns; /* when it was first reported missing */
};

struct trail {
    struct table_node by_id, by_entry;
    struct ipcrt_id id;
    handle entry;
};

static struct table errands, trails_by_id, trails_by_entry;
static struct list abroad = {&abroad, &abroad};

static struct errand *errand_find(struct ipcrt_id id) {
    struct table_node *node = table_find(&errands, &id, sizeof id);
    return node ? container_of(node, struct errand, node) : NULL;
}

static void errand_open(struct entry *entry) {
    struct errand *errand = NEW(struct errand);
    errand->origin = entry->flow->origin;
    errand->origin->references++;
    errand->origin->client->errand_count++;
    errand->id = entry_id(entry);
    table_add(&errands, &errand->node, &errand->id, sizeof errand->id);
    entry->flags |= FOLLOWED;
}

static void errand_end(struct errand *errand) {
    if (!errand)
        return;
    table_remove(&errands, &errand->node);
    list_remove(&errand->in_abroad);
    errand->origin->client->errand_count--;
    ipcrt_origin_release(errand->origin);
    free(errand);
}

static void trail_open(struct entry *entry, struct ipcrt_id id) {
    struct trail *trail = NEW(struct trail);
    trail->id = id;
    trail->entry = entry->self;
    table_add(&trails_by_id, &trail->by_id, &trail->id, sizeof trail->id);
    table_add(&trails_by_entry, &trail->by_entry, &trail->entry, sizeof trail->entry);
    entry->flags |= FOLLOWED;
}

/* For an entry whose sender is to hear when it is consumed. */
void entry_follow(struct entry *entry) {
    struct origin *origin = entry->flow->origin;
    struct ipcrt_id id = entry_id(entry);
    if (entry->outcome || entry->flags & FOLLOWED)
        return;
    if (origin->from_afar) {
        if (!table_find(&trails_by_id, &id, sizeof id))
            trail_open(entry, id);
    } else if (entry->flow->spool && origin->client && !errand_find(id)) {
        errand_open(entry);
    }
}

void reply_follow(struct entry *reply, struct ipcrt_id request) {
    if (reply->flow->spool && !(reply->flags & FOLLOWED))
        trail_open(reply, request);
}

COLD void entry_unfollow(struct entry *entry, unsigned outcome) {
    struct table_node *node = table_find(&trails_by_entry, &entry->self, sizeof entry->self);
    entry->flags &= ~FOLLOWED;
    if (node) {
        struct trail *trail = container_of(node, struct trail, by_entry);
        table_remove(&trails_by_entry, &trail->by_entry);
        table_remove(&trails_by_id, &trail->by_id);
        free(trail);
        return;
    }
    struct errand *errand = errand_find(entry_id(entry));
    if (errand && outcome == IPCRT_CONFIRMED && errand->origin->client->lanes)
        list_add(&abroad, &errand->in_abroad);
    else
        errand_end(errand);
}

void ipcrt_queue_follow_restored(struct queue *queue) {
    for (unsigned priority = 0; priority < IPCRT_PRIORITIES; priority++)
        for (struct entry *entry = entry_or_null(queue->pool.first[priority]); entry;
             entry = entry_or_null(entry->links[BY_POOL].next))
            if (entry->flags & IPCRT_CONFIRM_CONSUMED)
                entry_follow(entry);
}

bool ipcrt_owes_answer(const char *digits) {
    struct ipcrt_id id = ipcrt_id_parse((const uint8_t *)digits);
    return table_find(&trails_by_id, &id, sizeof id) || debt_is_open(id);
}

bool ipcrt_any_awaited_answers(void) { return !list_empty(&abroad); }

size_t ipcrt_awaited_answers_next(struct ipcrt_awaited_answer *found, size_t most) {
    struct list *last = abroad.prev;
    size_t count = 0;
    for (struct errand *errand;
         count < most && (errand = FIRST(&abroad, struct errand, in_abroad));) {
        found[count].origin = errand->origin;
        ipcrt_id_format(errand->id, found[count++].id);
        list_move(&abroad, &errand->in_abroad);
        if (&errand->in_abroad == last)
            break;
    }
    return count;
}

bool errand_close(struct ipcrt_id id) {
    struct errand *errand = errand_find(id);
    if (!errand)
        return false;
    errand_end(errand);
    return true;
}

void ipcrt_awaited_answer_came(const char *digits) {
    errand_close(ipcrt_id_parse((const uint8_t *)digits));
}

void ipcrt_awaited_answer_missing(const char *digits) {
    struct errand *errand = errand_find(ipcrt_id_parse((const uint8_t *)digits));
    if (errand && !errand->missed_ns) {
        errand->missed_ns = core.now_ns;
    } else if (errand && core.now_ns - errand->missed_ns >= MISSING_GRACE_NS) {
        ipcrt_client_receipt(errand->origin->client, errand->id.serial, IPCRT_UNTRACEABLE);
        errand_end(errand);
    }
}

void errands_drop(struct client *client) {
    if (!client->errand_count)
        return;
    EACH (struct errand, errand, &abroad, in_abroad) {
        if (errand->origin->client == client)
            errand_end(errand);
    }
}
