/* Origins, flows and groups: what messages have in common, kept once and counted. Each goes with
 * the last route or entry that refers to it. */
#include "model.h"

#define GROUP_KEY_BYTES (IPCRT_MAX_ORIGIN + 3)
#define REPLY_PREFIX "ipcrt.reply."
#define RUNTIME_PREFIX "ipcrt." /* no app may send such a type */

static struct table origins;
static uint64_t origins_made;

bool origin_is_sound(const char *bytes, size_t size) {
    size_t prefix = sizeof(uint64_t);
    return size > prefix && size <= IPCRT_MAX_ORIGIN && !bytes[size - 1] &&
           prefix + strlen(bytes + prefix) + 1 < size;
}

struct origin *ipcrt_origin_intern(const void *bytes, size_t size) {
    assert(origin_is_sound(bytes, size));
    struct table_node *known = table_find(&origins, bytes, size);
    struct origin *origin =
        known ? container_of(known, struct origin, node) : must(calloc(1, sizeof *origin + size));
    if (!known) {
        memcpy(origin->bytes, bytes, origin->size = size);
        memcpy(&origin->id_prefix, bytes, sizeof origin->id_prefix);
        origin->number = ++origins_made;
        origin->sender = origin->bytes + sizeof origin->id_prefix;
        origin->type = origin->sender + strlen(origin->sender) + 1;
        origin->asks = *ipcrt_origin_field(bytes, size, IPCRT_REPLY_TO_FIELD);
        const char *to = ipcrt_origin_field(bytes, size, IPCRT_TO_FIELD);
        origin->answers = *to && !strncmp(to, REPLY_PREFIX, strlen(REPLY_PREFIX));
        origin->from_afar = strchr(ipcrt_origin_field(bytes, size, IPCRT_PATH_FIELD), '\n');
        origin->published = *ipcrt_origin_field(bytes, size, IPCRT_TOPIC_FIELD);
        origin->reports = !strncmp(origin->type, RUNTIME_PREFIX, strlen(RUNTIME_PREFIX));
        list_init(&origin->flows);
        table_add(&origins, &origin->node, origin->bytes, size);
    }
    origin->references++;
    return origin;
}

/* Makes `client`, if any, the one who gets its receipts, unless it has one. */
void origin_adopt(struct origin *origin, struct client *client) {
    if (origin->client || !client)
        return;
    origin->client = client;
    client->references++;
}

/* Tells the sender what became of a message with those flags. */
COLD void origin_confirm(struct origin *origin, uint64_t serial, unsigned flags, unsigned outcome) {
    if (flags & IPCRT_CONFIRM_BY_MESSAGE) {
        origin->references++;
        PUSH(core.notices, {.kind = IPCRT_ANSWER,
                            .subject = serial,
                            .code = outcome,
                            .flags = flags,
                            .origin = origin});
    }
    if (origin->client)
        client_tell(origin->client, serial, IPCRT_RECEIPT, outcome, 0);
}

void ipcrt_origin_release(struct origin *origin) {
    if (--origin->references)
        return;
    table_remove(&origins, &origin->node);
    if (origin->client)
        client_release(origin->client);
    free(origin);
}

const char *ipcrt_origin_bytes(const struct origin *origin, size_t *size) {
    *size = origin->size;
    return origin->bytes;
}

/* The kind, then the sender and the type, each left empty if the kind ignores it. */
static size_t group_key(char *key, enum chain kind, const char *sender, const char *type) {
    char *end = key;
    *end++ = (char)kind;
    end = stpcpy(end, kind & BY_SENDER ? sender : "") + 1;
    end = stpcpy(end, kind & BY_TYPE ? type : "") + 1;
    return (size_t)(end - key);
}

/* What such a group's `node.hash` would be; 0 if there can be none. */
uint64_t group_hash(enum chain kind, const char *sender, const char *type) {
    char key[GROUP_KEY_BYTES];
    if (strlen(sender) + strlen(type) > IPCRT_MAX_ORIGIN)
        return 0;
    return hash_bytes(key, group_key(key, kind, sender, type), 0);
}

struct group *group_find(struct queue *queue, enum chain kind, const char *sender,
                         const char *type) {
    if (kind == BY_POOL)
        return &queue->pool;
    char key[GROUP_KEY_BYTES];
    if (strlen(sender) + strlen(type) > IPCRT_MAX_ORIGIN)
        return NULL;
    struct table_node *node =
        table_find(&queue->group_table, key, group_key(key, kind, sender, type));
    return node ? container_of(node, struct group, node) : NULL;
}

static struct group *group_create(struct queue *queue, enum chain kind, struct origin *origin) {
    char key[GROUP_KEY_BYTES];
    size_t key_size = group_key(key, kind, origin->sender, origin->type);
    struct group *group = must(calloc(1, sizeof *group + key_size));
    const char *own_key = memcpy(group + 1, key, key_size);
    group->kind = kind;
    group->sender = own_key + 1;
    group->type = group->sender + strlen(group->sender) + 1;
    table_add(&queue->group_table, &group->node, own_key, key_size);
    list_add(&queue->groups[kind], &group->in_queue);
    queue->groups_version++;
    group_choose_limits(queue, group);
    return group;
}

static void group_release(struct queue *queue, struct group *group) {
    if (--group->references || group->kind == BY_POOL)
        return;
    table_remove(&queue->group_table, &group->node);
    list_remove(&group->in_queue);
    queue->groups_version++;
    free(group->limits.at);
    free(group);
}

struct flow *flow_acquire(struct queue *queue, struct origin *origin) {
    EACH (struct flow, flow, &origin->flows, in_origin) {
        if (flow->queue == queue) {
            flow->references++;
            return flow;
        }
    }
    struct flow *flow = NEW(struct flow);
    *flow = (struct flow){.queue = queue, .origin = origin, .references = 1};
    flow->tallied = origin->reports || queue == core.dead;
    queue->references++;
    origin->references++;
    list_add(&origin->flows, &flow->in_origin);
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++) {
        struct group *group = group_find(queue, kind, origin->sender, origin->type);
        flow->groups[kind] = group ? group : group_create(queue, kind, origin);
        flow->groups[kind]->references++;
    }
    if (queue->settings.transmission)
        spool_attach(flow);
    return flow;
}

COLD static void flow_free(struct flow *flow) {
    for (enum chain kind = 0; kind < GROUP_KINDS; kind++)
        group_release(flow->queue, flow->groups[kind]);
    if (flow->spool)
        ipcrt_spool_release(flow->spool);
    list_remove(&flow->in_origin);
    ipcrt_origin_release(flow->origin);
    queue_release(flow->queue);
    free(flow);
}

void flow_release(struct flow *flow) {
    if (UNLIKELY(--flow->references == 0))
        flow_free(flow);
}
