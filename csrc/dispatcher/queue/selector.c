/* Selectors: which entry comes next for a reader. Senders and types resolve to groups, and ids to
 * hash buckets, so the cost does not depend on how many entries are passed over. */
#include "queue.h"

struct term {
    const char *sender, *type; /* empty for "any" */
};

static const char *term_read(const char *at, struct term *term) {
    term->sender = at;
    term->type = at + strlen(at) + 1;
    return term->type + strlen(term->type) + 1;
}

static const char *patterns_end(const struct selector *selector) {
    return selector->patterns + selector->header.patterns_size;
}

static bool term_matches(struct term term, const char *sender, const char *type) {
    return (!*term.sender || ipcrt_pattern_match(term.sender, sender)) &&
           (!*term.type || ipcrt_pattern_match(term.type, type));
}

static bool is_exact(const char *pattern) { return *pattern && !strchr(pattern, '*'); }

static bool selector_read(struct selector *selector, const uint8_t *bytes, size_t size) {
    *selector = (struct selector){0};
    struct ipcrt_selector *header = &selector->header;
    if (size < sizeof *header || size > IPCRT_MAX_SELECTOR)
        return false;
    ipcrt_snapshot(header, bytes, sizeof *header);
    bytes += sizeof *header;
    if ((size_t)header->correlation_size + header->patterns_size > size - sizeof *header)
        return false;
    selector->correlation = correlation_hash(bytes, header->correlation_size);
    if (!header->patterns_size)
        return true;
    selector->patterns = must(malloc(header->patterns_size));
    ipcrt_snapshot(selector->patterns, bytes + header->correlation_size, header->patterns_size);
    size_t terminators = 0;
    for (size_t i = 0; i < header->patterns_size; i++)
        terminators += !selector->patterns[i];
    if (terminators % 2 == 0 && !patterns_end(selector)[-1])
        return true;
    selector_deinit(selector);
    return false;
}

static uint64_t selector_term(const struct selector *selector) {
    if (selector->header.flags & IPCRT_BY_ID)
        return hash_mix(selector->header.id_prefix, selector->header.id_serial);
    if (selector->header.flags & IPCRT_BY_CORRELATION)
        return selector->correlation;
    struct term base = {"", ""};
    if (selector->patterns)
        term_read(selector->patterns, &base);
    if (is_exact(base.type))
        return group_hash(BY_TYPE, "", base.type);
    return is_exact(base.sender) ? group_hash(BY_SENDER, base.sender, "") : 0;
}

/* `bytes` may be shared memory. On failure there is nothing to deinit. */
bool selector_init(struct selector *selector, const uint8_t *bytes, size_t size) {
    if (!selector_read(selector, bytes, size))
        return false;
    selector->term = selector_term(selector);
    return true;
}

void selector_deinit(struct selector *selector) {
    free(selector->patterns);
    free(selector->groups.at);
    *selector = (struct selector){0};
}

bool selector_matches(const struct selector *selector, const struct entry *entry) {
    const struct ipcrt_selector *header = &selector->header;
    const struct origin *origin = entry->flow->origin;
    if (header->flags & IPCRT_BY_ID &&
        (entry->serial != header->id_serial || origin->id_prefix != header->id_prefix))
        return false;
    if (header->flags & IPCRT_BY_CORRELATION && entry->correlation != selector->correlation)
        return false;
    if (!selector->patterns)
        return true;
    struct term term;
    const char *at = term_read(selector->patterns, &term);
    if (!term_matches(term, origin->sender, origin->type))
        return false;
    bool matched = at == patterns_end(selector);
    while (!matched && at < patterns_end(selector)) {
        at = term_read(at, &term);
        matched = term_matches(term, origin->sender, origin->type);
    }
    return matched;
}

static bool exact_and_different(const char *a, const char *b) {
    return is_exact(a) && is_exact(b) && strcmp(a, b);
}

/* False only if no message can match both. */
bool selectors_may_overlap(const struct selector *a, const struct selector *b) {
    if (a->header.flags & b->header.flags & IPCRT_BY_CORRELATION &&
        a->correlation != b->correlation)
        return false;
    if (!a->patterns || !b->patterns)
        return true;
    struct term of_a, of_b;
    term_read(a->patterns, &of_a);
    term_read(b->patterns, &of_b);
    return !exact_and_different(of_a.sender, of_b.sender) &&
           !exact_and_different(of_a.type, of_b.type);
}

static void resolve_group(struct selector *selector, struct group *group, struct term base,
                          struct term alternative) {
    if (group && term_matches(base, group->sender, group->type) &&
        term_matches(alternative, group->sender, group->type))
        PUSH(selector->groups, group);
}

static void resolve_terms(struct selector *selector, struct queue *queue, struct term base,
                          struct term alternative) {
    const char *sender =
        is_exact(base.sender) || !*alternative.sender ? base.sender : alternative.sender;
    const char *type = is_exact(base.type) || !*alternative.type ? base.type : alternative.type;
    enum chain kind = (*sender ? BY_SENDER : 0) | (*type ? BY_TYPE : 0);
    if (!strchr(sender, '*') && !strchr(type, '*')) {
        resolve_group(selector, group_find(queue, kind, sender, type), base, alternative);
        return;
    }
    EACH (struct group, group, &queue->groups.by_kind[kind], in_queue) {
        resolve_group(selector, group, base, alternative);
    }
}

COLD static void selector_resolve(struct selector *selector, struct queue *queue) {
    pool_group(queue);
    selector->groups.count = 0;
    struct term base, alternative = {"", ""};
    const char *at = term_read(selector->patterns, &base);
    do {
        if (at < patterns_end(selector))
            at = term_read(at, &alternative);
        resolve_terms(selector, queue, base, alternative);
    } while (at < patterns_end(selector));
    selector->groups_version = queue->groups.version;
    selector->resolved = true;
}

/* A bucket keeps the entries of one priority in their order of arrival. */
static struct entry *bucket_first(const struct selector *selector, struct entry *entry,
                                  enum chain chain, unsigned priorities) {
    while (entry && !(entry->state == READY && priorities >> entry->priority & 1 &&
                      selector_matches(selector, entry)))
        entry = entry_or_null(entry->links[chain].next);
    return entry;
}

COLD static struct entry *selector_first_hashed(struct selector *selector, struct queue *queue,
                                                unsigned priorities) {
    if (selector->header.flags & IPCRT_BY_ID) {
        uint64_t hash = hash_mix(selector->header.id_prefix, selector->header.id_serial);
        return bucket_first(selector, pool_bucket(queue, BY_ID, hash), BY_ID, priorities);
    }
    struct entry *found = NULL;
    for (unsigned left = queue->pool.filled & priorities; left && !found;
         left ^= 1u << top_priority(left)) {
        uint64_t hash = hash_mix(selector->correlation, top_priority(left));
        found = bucket_first(selector, pool_bucket(queue, BY_CORRELATION, hash), BY_CORRELATION,
                             1u << top_priority(left));
    }
    return found;
}

static void selector_refresh(struct selector *selector, struct queue *queue) {
    if (!selector->resolved || selector->groups_version != queue->groups.version)
        selector_resolve(selector, queue);
}

/* False only if no entry but `known`, which may be NULL, matches in any state. */
bool selector_may_find_more(struct selector *selector, struct queue *queue,
                            const struct entry *known) {
    if (selector->header.flags || !selector->patterns)
        return true;
    selector_refresh(selector, queue);
    for (size_t i = 0; i < selector->groups.count; i++) {
        const struct group *group = selector->groups.at[i];
        for (unsigned left = group->filled; left; left &= left - 1) {
            const struct entry *first = entry_at(group->first[__builtin_ctz(left)]);
            if (first != known || first->links[group->kind].next)
                return true;
        }
    }
    return false;
}

/* The READY match with the highest of these priorities that arrived first. */
struct entry *selector_first(struct selector *selector, struct queue *queue, unsigned priorities) {
    if (UNLIKELY(selector->header.flags))
        return selector_first_hashed(selector, queue, priorities);
    if (!selector->patterns)
        return pool_first_ready(&queue->pool, priorities);
    selector_refresh(selector, queue);
    struct entry *best = NULL;
    for (size_t i = 0; i < selector->groups.count; i++) {
        struct entry *entry = pool_first_ready(selector->groups.at[i], priorities);
        if (entry && (!best || entry_precedes(entry, best)))
            best = entry;
    }
    return best;
}

/* The best match that is not waiting for a commit. One that is holds up the later ones of its own
 * priority, to keep their order; they came after it, so they wait no longer than it does. */
inline struct entry *selector_next(struct selector *selector, struct queue *queue) {
    struct entry *entry;
    for (unsigned priorities = ALL_PRIORITIES;
         (entry = selector_first(selector, queue, priorities)) && UNLIKELY(entry->flags & STORING);)
        priorities = (1u << entry->priority) - 1;
    return entry;
}
