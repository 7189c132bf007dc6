/* Across a link, a reply or a "consumed" receipt can be lost. So the sender's system lists the
 * answers that it *awaits*, and the others list those that they *owe*: one for each entry that is
 * such a message or its reply. The entries are TRACKED. Python's inquiries compare the lists. */
#include "../app/app.h"
#include "link.h"

/* An answer that took another way than the report of its absence has this long to arrive. */
#define MISSING_GRACE_NS (SECONDS / 2)

struct awaited_answer {
    struct table_node node;
    struct list in_arrived; /* once its message has arrived */
    struct origin *origin;
    struct ipcrt_id id;
    uint64_t missed_ns; /* when it was first reported missing */
};

struct owed_answer {
    struct table_node node, by_entry; /* `node` is by id */
    struct ipcrt_id id;
    handle entry;
};

static struct table awaited_answers, owed_by_id, owed_by_entry;
static struct list arrived = {&arrived, &arrived};

static struct awaited_answer *awaited_find(struct ipcrt_id id) {
    return TABLE_FIND(struct awaited_answer, &awaited_answers, &id, sizeof id);
}

static void awaited_add(struct entry *entry) {
    struct awaited_answer *awaited = NEW(struct awaited_answer);
    awaited->origin = entry->flow->origin;
    awaited->origin->references++;
    client_of(awaited->origin->party)->awaited_count++;
    awaited->id = entry_id(entry);
    table_add(&awaited_answers, &awaited->node, &awaited->id, sizeof awaited->id);
    entry->flags |= TRACKED;
}

static void awaited_remove(struct awaited_answer *awaited) {
    if (!awaited)
        return;
    table_remove(&awaited_answers, &awaited->node);
    list_remove(&awaited->in_arrived);
    client_of(awaited->origin->party)->awaited_count--;
    ipcrt_origin_release(awaited->origin);
    free(awaited);
}

static void owed_add(struct entry *entry, struct ipcrt_id id) {
    struct owed_answer *owed = NEW(struct owed_answer);
    owed->id = id;
    owed->entry = entry->self;
    table_add(&owed_by_id, &owed->node, &owed->id, sizeof owed->id);
    table_add(&owed_by_entry, &owed->by_entry, &owed->entry, sizeof owed->entry);
    entry->flags |= TRACKED;
}

/* Starts tracking an entry that has come over a link, or is to go over one. */
void on_answer_expected(struct entry *entry) {
    struct origin *origin = entry->flow->origin;
    struct ipcrt_id id = entry_id(entry);
    if (entry->outcome || entry->flags & TRACKED)
        return;
    if (origin->remote) {
        if (!TABLE_FIND(struct owed_answer, &owed_by_id, &id, sizeof id))
            owed_add(entry, id);
    } else if (entry->flow->spool && origin->party && !awaited_find(id)) {
        awaited_add(entry);
    }
}

void on_request_answered(struct entry *reply, struct ipcrt_id request) {
    if (reply->flow->spool && !(reply->flags & TRACKED))
        owed_add(reply, request);
}

COLD void on_tracked_entry_resolved(struct entry *entry, unsigned outcome) {
    struct owed_answer *owed = table_find(&owed_by_entry, &entry->self, sizeof entry->self,
                                          offsetof(struct owed_answer, by_entry));
    entry->flags &= ~TRACKED;
    if (owed) {
        table_remove(&owed_by_entry, &owed->by_entry);
        table_remove(&owed_by_id, &owed->node);
        free(owed);
        return;
    }
    struct awaited_answer *awaited = awaited_find(entry_id(entry));
    if (awaited && outcome == IPCRT_CONFIRMED && party_is_connected(awaited->origin->party))
        list_add(&arrived, &awaited->in_arrived);
    else
        awaited_remove(awaited);
}

void ipcrt_queue_follow_restored(struct queue *queue) {
    EACH_IN_POOL (entry, queue)
        if (entry->flags & IPCRT_CONFIRM_CONSUMED)
            on_answer_expected(entry);
}

bool ipcrt_owes_answer(const char *digits) {
    struct ipcrt_id id = ipcrt_id_parse((const uint8_t *)digits);
    return TABLE_FIND(struct owed_answer, &owed_by_id, &id, sizeof id) || request_is_open(id);
}

bool ipcrt_any_awaited_answers(void) { return !list_empty(&arrived); }

size_t ipcrt_awaited_answers_next(struct ipcrt_awaited_answer *found, size_t max) {
    struct list *last = arrived.prev;
    size_t count = 0;
    for (struct awaited_answer *awaited;
         count < max && (awaited = FIRST(&arrived, struct awaited_answer, in_arrived));) {
        found[count].origin = awaited->origin;
        ipcrt_id_format(awaited->id, found[count++].id);
        list_move(&arrived, &awaited->in_arrived);
        if (&awaited->in_arrived == last)
            break;
    }
    return count;
}

bool on_remote_reply(struct ipcrt_id id) {
    struct awaited_answer *awaited = awaited_find(id);
    bool found = awaited;
    awaited_remove(awaited);
    return found;
}

void ipcrt_awaited_answer_came(const char *digits) {
    awaited_remove(awaited_find(ipcrt_id_parse((const uint8_t *)digits)));
}

void ipcrt_awaited_answer_missing(const char *digits) {
    struct awaited_answer *awaited = awaited_find(ipcrt_id_parse((const uint8_t *)digits));
    if (awaited && !awaited->missed_ns) {
        awaited->missed_ns = clocks.now_ns;
    } else if (awaited && clocks.now_ns - awaited->missed_ns >= MISSING_GRACE_NS) {
        party_receipt(awaited->origin->party, awaited->id.serial, IPCRT_UNTRACEABLE);
        awaited_remove(awaited);
    }
}

void on_client_closing(struct client *client) {
    if (!client->awaited_count)
        return;
    EACH (struct awaited_answer, awaited, &arrived, in_arrived) {
        if (awaited->origin->party == &client->party)
            awaited_remove(awaited);
    }
}
