/* Making room: whether messages fit, and which stored ones must go so that they do.
 *
 * A plan works on scratch counts in the groups (incoming, victims, acked) and changes nothing until
 * it is applied. Dropping limits choose victims, from the narrowest to the widest; then the other
 * limits are checked; then victims that later ones made needless are spared. */
#include "app.h"

static ARRAY(struct entry *) victims, deferred;

void room_deinit(void) {
    FREE_ARRAY(victims);
    FREE_ARRAY(deferred);
}

static bool bound_exceeded(const struct bound *bound, bool with_credit) {
    const struct group *group = bound->group;
    const struct queue *queue = bound->queue;
    uint64_t count = (uint64_t)group->stored + group->incoming - group->victims;
    uint64_t bytes = queue->contents.bytes + queue->room.incoming_bytes - queue->room.victim_bytes;
    if (limit_drops(bound->limit)) {
        count -= group->reports;
        bytes -= queue->contents.report_bytes;
    } else {
        count += group->held - group->acked;
        bytes += queue->contents.held_bytes - queue->room.acked_bytes;
    }
    if (with_credit) {
        count += group->reserved;
        bytes += queue->credit.bytes;
    }
    /* A message larger than `max_bytes` may have the queue to itself. */
    return bound->number == IPCRT_BYTES_LIMIT ? count > 1 && bytes > bound->limit->max
                                              : count > bound->limit->max;
}

enum role { AS_INCOMING, AS_VICTIM, AS_ACKED };

static inline void plan_count(struct entry *entry, enum role role, int change) {
    struct queue *queue = entry->flow->queue;
    for (enum chain kind = 0; kind < queue->groups.counted_kinds; kind++) {
        struct group *group = entry->flow->groups[kind];
        *(role == AS_INCOMING ? &group->incoming
          : role == AS_VICTIM ? &group->victims
                              : &group->acked) += (uint32_t)change;
    }
    *(role == AS_INCOMING ? &queue->room.incoming_bytes
      : role == AS_VICTIM ? &queue->room.victim_bytes
                          : &queue->room.acked_bytes) += (uint64_t)change * entry_size(entry);
    if (role == AS_VICTIM)
        entry->flags ^= VICTIM;
}

static struct group *group_to_drop_from(const struct bound *bound) {
    const char *type = bound->limit->victim_type;
    if (!*type)
        return bound->group;
    if (bound->group->kind & BY_TYPE)
        return strcmp(bound->group->type, type) ? NULL : bound->group;
    return group_find(bound->queue, bound->group->kind | BY_TYPE, bound->group->sender, type);
}

/* Walks one priority of a group from either end, to the first entry that may be dropped. */
static struct entry *candidate_from(struct entry *entry, const struct group *group, bool oldest) {
    while (entry && (entry->state == HELD || entry->flags & (SYNCHRONOUS | VICTIM) ||
                     entry_is_report(entry))) {
        if (oldest)
            entry = entry_or_null(entry->links[group->kind].next);
        else if (entry->self == group->first[entry->priority])
            entry = NULL;
        else
            entry = entry_at(entry->links[group->kind].prev);
    }
    return entry;
}

/* Unread reports gather at the front of a dropping pool, so the walk past them is remembered. */
COLD static struct entry *skip_leading_reports(struct group *group, struct entry *first) {
    struct entry *report = entry_find(group->leading_report);
    if (!report || report->order != group->leading_report_order ||
        report->priority != first->priority)
        report = first;
    struct entry *next;
    while ((next = entry_or_null(report->links[group->kind].next)) && entry_is_report(next))
        report = next;
    group->leading_report = report->self;
    group->leading_report_order = report->order;
    return next;
}

static void choose_victims(const struct bound *bound) {
    struct group *group = group_to_drop_from(bound);
    if (!group)
        return;
    bool oldest = bound->limit->strategy == IPCRT_DROP_OLDEST;
    struct entry *candidates[IPCRT_PRIORITIES];
    unsigned count = 0;
    for (unsigned left = group->filled; left; left &= left - 1) {
        struct entry *first = entry_at(group->first[__builtin_ctz(left)]);
        if (UNLIKELY(entry_is_report(first)) && oldest)
            first = skip_leading_reports(group, first);
        candidates[count++] = oldest ? first : entry_at(first->links[group->kind].prev);
    }
    do {
        struct entry *victim = NULL;
        for (unsigned i = 0; i < count; i++) {
            struct entry *entry = candidates[i] = candidate_from(candidates[i], group, oldest);
            if (entry && (!victim || (entry->order < victim->order) == oldest))
                victim = entry;
        }
        if (!victim)
            return;
        PUSH(victims, victim);
        plan_count(victim, AS_VICTIM, 1);
    } while (bound_exceeded(bound, false));
}

static enum fit bound_fit(const struct bound *bound) {
    if (!limit_waits(bound->limit) || !bound_exceeded(bound, true))
        return FITS;
    if (!bound_exceeded(bound, false))
        return FITS_AFTER_RECALL;
    bool too_much =
        bound->number == IPCRT_BYTES_LIMIT
            ? bound->group->incoming > 1 && bound->queue->room.incoming_bytes > bound->limit->max
            : bound->group->incoming > bound->limit->max;
    return too_much ? NEVER_FITS : bound->limit->strategy == IPCRT_REJECT ? REJECTED : BLOCKED;
}

/* With `promised`, only dropping limits count: credit has made sure of the others. */
static bool needs_victim(const struct item *items, size_t count, bool promised) {
    for (const struct item *item = items; item < items + count; item++)
        if (item->entry)
            EACH_BOUND (bound, item->entry->flow) {
                if ((!promised || limit_drops(bound.limit)) && bound_exceeded(&bound, false))
                    return true;
            }
    return false;
}

static void spare_victims(const struct item *items, size_t count, bool promised) {
    size_t kept = 0;
    for (size_t i = 0; i < victims.count; i++) {
        plan_count(victims.at[i], AS_VICTIM, -1);
        if (needs_victim(items, count, promised))
            plan_count(victims.at[kept++] = victims.at[i], AS_VICTIM, 1);
    }
    victims.count = kept;
}

static enum fit plan_check(struct pending_send *pending) {
    enum fit worst = FITS;
    EACH_ITEM (item, pending)
        if (item->entry)
            EACH_BOUND (bound, item->entry->flow) {
                enum fit fit = bound_fit(&bound);
                if (fit > worst) {
                    pending->obstacle = item_obstacle(item, bound.number);
                    pending->obstructed_at = bound.queue;
                }
                worst = MAX(worst, fit);
            }
    return worst;
}

static void plan_count_send(struct pending_send *pending, int change) {
    for (size_t i = 0; i < pending->acks.count; i++)
        plan_count(pending->acks.at[i], AS_ACKED, change);
    for (size_t i = 0; i < pending->items.count; i++)
        if (pending->items.at[i].entry)
            plan_count(pending->items.at[i].entry, AS_INCOMING, change);
}

COLD static bool may_be_held(const struct entry *victim) {
    EACH_BOUND (bound, victim->flow) {
        if (!limit_drops(bound.limit) && bound_exceeded(&bound, true))
            return false;
    }
    return true;
}

/* Sets aside the victims that readers are waiting for, unless a blocking limit needs their room. */
static void choose_deferred(const struct entry *newcomer) {
    size_t kept = 0;
    for (size_t i = 0; i < victims.count; i++) {
        struct entry *victim = victims.at[i];
        if (UNLIKELY(victim_is_wanted(victim, newcomer))) {
            plan_count(victim, AS_VICTIM, -1);
            if (!victim->flow->queue->settings.acks || may_be_held(victim)) {
                PUSH(deferred, victim);
                continue;
            }
            plan_count(victim, AS_VICTIM, 1);
        }
        victims.at[kept++] = victim;
    }
    victims.count = kept;
}

static enum fit plan_once(struct pending_send *pending, bool promised) {
    victims.count = deferred.count = 0;
    plan_count_send(pending, 1);
    EACH_ITEM (item, pending)
        if (item->entry && item->entry->flow->queue->drops && !entry_is_report(item->entry))
            EACH_BOUND (bound, item->entry->flow) {
                if (limit_drops(bound.limit) && bound_exceeded(&bound, false))
                    choose_victims(&bound);
            }
    if (victims.count > 1 && (promised || plan_check(pending) <= FITS_AFTER_RECALL))
        spare_victims(pending->items.at, pending->items.count, promised);
    enum fit fit = promised ? FITS : plan_check(pending);
    if (fit == FITS && victims.count)
        choose_deferred(pending->items.at[pending->items.count - 1].entry);
    plan_count_send(pending, -1);
    for (size_t i = 0; i < victims.count; i++)
        plan_count(victims.at[i], AS_VICTIM, -1);
    return fit;
}

/* A victim that is on offer may have been taken, so recalling one means planning again. */
static bool recall_a_victim(void) {
    for (size_t i = 0; i < victims.count; i++)
        if (victims.at[i]->state == OFFERED) {
            struct feed *feed = victims.at[i]->feed;
            feed->streak /= 2;
            feed_recall(feed);
            return true;
        }
    return false;
}

static enum fit plan_apply(struct pending_send *pending, bool promised) {
    enum fit fit;
    do
        fit = plan_once(pending, promised);
    while (fit == FITS && recall_a_victim());
    if (fit != FITS)
        return fit;
    for (size_t i = 0; i < deferred.count; i++)
        pool_defer_victim(deferred.at[i]);
    for (size_t i = 0; i < victims.count; i++)
        entry_drop(victims.at[i]);
    return FITS;
}

/* Drops what must go if the pending send fits. Otherwise it only notes the obstacle. It first
 * counts what readers have taken, except from `reaped`. */
enum fit room_make(struct pending_send *pending, const struct queue *reaped) {
    for (size_t i = 0; i < pending->items.count; i++)
        if (pending->items.at[i].entry && pending->items.at[i].entry->flow->queue != reaped)
            feeds_reap(pending->items.at[i].entry->flow->queue);
    return plan_apply(pending, false);
}

static bool might_drop(const struct entry *entry) {
    const struct queue *queue = entry->flow->queue;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        if (entry->flow->groups[kind]->stored >= entry->flow->groups[kind]->drops_at)
            return true;
    return queue->contents.bytes + entry_size(entry) > queue->limits.at[IPCRT_BYTES_LIMIT].max;
}

COLD static void room_force(struct entry *entry) {
    if (!might_drop(entry) || entry_is_report(entry))
        return;
    feeds_reap(entry->flow->queue);
    struct item item = {.entry = entry};
    struct pending_send pending = {.items = {&item, 1, 1}};
    plan_apply(&pending, true);
}

/* Admits an entry whatever the waiting limits say, dropping what the dropping limits require. */
void room_admit(struct entry *entry) {
    if (UNLIKELY(entry->flow->queue->drops))
        room_force(entry);
    entry_admit(entry);
}
