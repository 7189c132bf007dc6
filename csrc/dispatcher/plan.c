/* Limits: whether messages fit, and which stored ones must go so that they do.
 *
 * A plan works on scratch counts in the groups (incoming, victims, acked) and changes nothing
 * until it is applied. Dropping limits choose victims, from the narrowest to the widest; then the
 * other limits are checked; then victims that later ones made needless are spared. */
#include "model.h"

static ARRAY(struct entry *) victims, deferred;

void plan_deinit(void) {
    FREE_ARRAY(victims);
    FREE_ARRAY(deferred);
}

static bool limit_drops(const struct ipcrt_limit *limit) {
    return limit->strategy >= IPCRT_DROP_OLDEST;
}

/* Whether being full can hold up or refuse a sender. */
bool limit_waits(const struct ipcrt_limit *limit) {
    return !limit_drops(limit) || *limit->victim_type;
}

static bool limit_covers(const struct ipcrt_limit *limit, const struct group *group) {
    enum chain kind = (*limit->sender ? BY_SENDER : 0) | (*limit->type ? BY_TYPE : 0);
    return kind == group->kind && ipcrt_pattern_match(limit->sender, group->sender) &&
           ipcrt_pattern_match(limit->type, group->type);
}

static unsigned limit_exactness(const struct ipcrt_limit *limit) {
    return (strchr(limit->sender, '*') ? 0 : 1) | (strchr(limit->type, '*') ? 0 : 2);
}

void group_choose_limits(struct queue *queue, struct group *group) {
    /* For each exactness, the set of those that a limit with it overrides. */
    static const unsigned overrides[] = {0, 1, 1, 7};
    unsigned overridden = 0;
    for (size_t i = IPCRT_SIZE_LIMIT; i < queue->limits.count; i++)
        if (limit_covers(&queue->limits.at[i], group))
            overridden |= overrides[limit_exactness(&queue->limits.at[i])];
    group->limits.count = 0;
    group->blocks_at = group->drops_at = UINT64_MAX;
    for (size_t i = IPCRT_SIZE_LIMIT; i < queue->limits.count; i++) {
        const struct ipcrt_limit *limit = &queue->limits.at[i];
        if (!limit_covers(limit, group) || overridden >> limit_exactness(limit) & 1)
            continue;
        PUSH(group->limits, (uint16_t)i);
        if (limit_waits(limit) || limit->max == 0) /* a hand-over always waits */
            group->blocks_at = MIN(group->blocks_at, limit->max);
        if (limit_drops(limit))
            group->drops_at = MIN(group->drops_at, limit->max);
    }
}

/* One limit as it bears on one flow. */
struct rule {
    struct queue *queue;
    struct group *group;
    const struct ipcrt_limit *limit;
    unsigned number;
    unsigned kinds_left, index;
};

/* Steps from the narrowest limit to the widest, ending with `max_bytes`. */
static bool rule_next(struct rule *rule, const struct flow *flow) {
    if (rule->limit && rule->number == IPCRT_BYTES_LIMIT)
        return false;
    while (rule->kinds_left && rule->index == flow->groups[rule->kinds_left - 1]->limits.count) {
        rule->kinds_left--;
        rule->index = 0;
    }
    rule->group = flow->groups[rule->kinds_left ? rule->kinds_left - 1 : BY_POOL];
    rule->number = rule->kinds_left ? rule->group->limits.at[rule->index++] : IPCRT_BYTES_LIMIT;
    rule->limit = &rule->queue->limits.at[rule->number];
    return true;
}

#define EACH_RULE(name, flow)                                                                      \
    for (struct rule name = {.queue = (flow)->queue, .kinds_left = (flow)->queue->counted_kinds};  \
         rule_next(&name, flow);)

unsigned flow_zero_limit(const struct flow *flow) {
    EACH_RULE (rule, flow) {
        if (rule.limit->max == 0)
            return rule.number;
    }
    return IPCRT_NO_LIMIT;
}

bool flow_drops(const struct flow *flow) {
    EACH_RULE (rule, flow) {
        if (limit_drops(rule.limit))
            return true;
    }
    return false;
}

static bool rule_exceeded(const struct rule *rule, bool with_credit) {
    const struct group *group = rule->group;
    const struct queue *queue = rule->queue;
    uint64_t count = (uint64_t)group->stored + group->incoming - group->victims;
    uint64_t bytes = queue->bytes + queue->incoming_bytes - queue->victim_bytes;
    if (limit_drops(rule->limit)) {
        count -= group->reports;
        bytes -= queue->report_bytes;
    } else {
        count += group->held - group->acked;
        bytes += queue->held_bytes - queue->acked_bytes;
    }
    if (with_credit) {
        count += group->reserved;
        bytes += queue->reserved_bytes;
    }
    /* A message larger than `max_bytes` may have the queue to itself. */
    return rule->number == IPCRT_BYTES_LIMIT ? count > 1 && bytes > rule->limit->max
                                             : count > rule->limit->max;
}

enum role { AS_INCOMING, AS_VICTIM, AS_ACKED };

static inline void plan_count(struct entry *entry, enum role role, int change) {
    struct queue *queue = entry->flow->queue;
    for (enum chain kind = 0; kind < queue->counted_kinds; kind++) {
        struct group *group = entry->flow->groups[kind];
        *(role == AS_INCOMING ? &group->incoming
          : role == AS_VICTIM ? &group->victims
                              : &group->acked) += (uint32_t)change;
    }
    *(role == AS_INCOMING ? &queue->incoming_bytes
      : role == AS_VICTIM ? &queue->victim_bytes
                          : &queue->acked_bytes) += (uint64_t)change * entry_size(entry);
    if (role == AS_VICTIM)
        entry->flags ^= VICTIM;
}

static struct group *victims_group(const struct rule *rule) {
    const char *type = rule->limit->victim_type;
    if (!*type)
        return rule->group;
    if (rule->group->kind & BY_TYPE)
        return strcmp(rule->group->type, type) ? NULL : rule->group;
    return group_find(rule->queue, rule->group->kind | BY_TYPE, rule->group->sender, type);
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

static void choose_victims(const struct rule *rule) {
    struct group *group = victims_group(rule);
    if (!group)
        return;
    bool oldest = rule->limit->strategy == IPCRT_DROP_OLDEST;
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
    } while (rule_exceeded(rule, false));
}

static enum fit rule_fit(const struct rule *rule) {
    if (!limit_waits(rule->limit) || !rule_exceeded(rule, true))
        return FITS;
    if (!rule_exceeded(rule, false))
        return FITS_AFTER_RECALL;
    bool too_much =
        rule->number == IPCRT_BYTES_LIMIT
            ? rule->group->incoming > 1 && rule->queue->incoming_bytes > rule->limit->max
            : rule->group->incoming > rule->limit->max;
    return too_much ? NEVER_FITS : rule->limit->strategy == IPCRT_REJECT ? REJECTED : BLOCKED;
}

/* With `promised`, only dropping limits count: credit has made sure of the others. */
static bool victim_needed(const struct item *items, size_t count, bool promised) {
    for (const struct item *item = items; item < items + count; item++)
        if (item->entry)
            EACH_RULE (rule, item->entry->flow) {
                if ((!promised || limit_drops(rule.limit)) && rule_exceeded(&rule, false))
                    return true;
            }
    return false;
}

static void spare_victims(const struct item *items, size_t count, bool promised) {
    size_t kept = 0;
    for (size_t i = 0; i < victims.count; i++) {
        plan_count(victims.at[i], AS_VICTIM, -1);
        if (victim_needed(items, count, promised))
            plan_count(victims.at[kept++] = victims.at[i], AS_VICTIM, 1);
    }
    victims.count = kept;
}

static enum fit plan_check(struct parcel *parcel) {
    enum fit worst = FITS;
    EACH_ITEM (item, parcel)
        if (item->entry)
            EACH_RULE (rule, item->entry->flow) {
                enum fit fit = rule_fit(&rule);
                if (fit > worst) {
                    parcel->obstacle = rule.number | (item->route ? item->route->slot << 16 : 0);
                    parcel->obstructed_at = rule.queue;
                }
                worst = MAX(worst, fit);
            }
    return worst;
}

static void parcel_count(struct parcel *parcel, int change) {
    for (size_t i = 0; i < parcel->acks.count; i++)
        plan_count(parcel->acks.at[i], AS_ACKED, change);
    for (size_t i = 0; i < parcel->items.count; i++)
        if (parcel->items.at[i].entry)
            plan_count(parcel->items.at[i].entry, AS_INCOMING, change);
}

COLD static bool victim_may_be_held(const struct entry *victim) {
    EACH_RULE (rule, victim->flow) {
        if (!limit_drops(rule.limit) && rule_exceeded(&rule, true))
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
            if (!victim->flow->queue->settings.acks || victim_may_be_held(victim)) {
                PUSH(deferred, victim);
                continue;
            }
            plan_count(victim, AS_VICTIM, 1);
        }
        victims.at[kept++] = victim;
    }
    victims.count = kept;
}

static enum fit plan_once(struct parcel *parcel, bool promised) {
    victims.count = deferred.count = 0;
    parcel_count(parcel, 1);
    EACH_ITEM (item, parcel)
        if (item->entry && item->entry->flow->queue->drops && !entry_is_report(item->entry))
            EACH_RULE (rule, item->entry->flow) {
                if (limit_drops(rule.limit) && rule_exceeded(&rule, false))
                    choose_victims(&rule);
            }
    if (victims.count > 1 && (promised || plan_check(parcel) <= FITS_AFTER_RECALL))
        spare_victims(parcel->items.at, parcel->items.count, promised);
    enum fit fit = promised ? FITS : plan_check(parcel);
    if (fit == FITS && victims.count)
        choose_deferred(parcel->items.at[parcel->items.count - 1].entry);
    parcel_count(parcel, -1);
    for (size_t i = 0; i < victims.count; i++)
        plan_count(victims.at[i], AS_VICTIM, -1);
    return fit;
}

/* A victim that is on offer may have been taken, so recalling one means planning again. */
static bool victims_recalled(void) {
    for (size_t i = 0; i < victims.count; i++)
        if (victims.at[i]->state == OFFERED) {
            struct feed *feed = victims.at[i]->feed;
            feed->streak /= 2;
            feed_recall(feed);
            return true;
        }
    return false;
}

static enum fit plan_apply(struct parcel *parcel, bool promised) {
    enum fit fit;
    do
        fit = plan_once(parcel, promised);
    while (fit == FITS && victims_recalled());
    if (fit != FITS)
        return fit;
    for (size_t i = 0; i < deferred.count; i++)
        victim_defer(deferred.at[i]);
    for (size_t i = 0; i < victims.count; i++)
        entry_drop(victims.at[i]);
    return FITS;
}

/* Drops what must go if the parcel fits. Otherwise it only notes the obstacle. It first counts what
 * readers have taken, except from `reaped`. */
enum fit plan_make_room(struct parcel *parcel, const struct queue *reaped) {
    for (size_t i = 0; i < parcel->items.count; i++)
        if (parcel->items.at[i].entry && parcel->items.at[i].entry->flow->queue != reaped)
            queue_reap(parcel->items.at[i].entry->flow->queue);
    return plan_apply(parcel, false);
}

static bool might_drop(const struct entry *entry) {
    const struct queue *queue = entry->flow->queue;
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        if (entry->flow->groups[kind]->stored >= entry->flow->groups[kind]->drops_at)
            return true;
    return queue->bytes + entry_size(entry) > queue->limits.at[IPCRT_BYTES_LIMIT].max;
}

/* For an entry that is admitted whatever the waiting limits say. */
COLD void plan_force_room(struct entry *entry) {
    if (!might_drop(entry) || entry_is_report(entry))
        return;
    queue_reap(entry->flow->queue);
    struct item item = {.entry = entry};
    struct parcel parcel = {.items = {&item, 1, 1}};
    plan_apply(&parcel, true);
}
