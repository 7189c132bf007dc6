/* Groups: the entries of one queue that share a sender, a type or both. Limits count by group, and
 * selectors search by group. A group lasts as long as some flow belongs to it. */
#include "queue.h"

#define GROUP_KEY_BYTES (IPCRT_MAX_ORIGIN + 3)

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
    return TABLE_FIND(struct group, &queue->groups.table, key, group_key(key, kind, sender, type));
}

static struct group *group_create(struct queue *queue, enum chain kind, struct origin *origin) {
    char key[GROUP_KEY_BYTES];
    size_t key_size = group_key(key, kind, origin->sender, origin->type);
    struct group *group = must(calloc(1, sizeof *group + key_size));
    const char *own_key = memcpy(group + 1, key, key_size);
    group->kind = kind;
    group->sender = own_key + 1;
    group->type = group->sender + strlen(group->sender) + 1;
    table_add(&queue->groups.table, &group->node, own_key, key_size);
    list_add(&queue->groups.by_kind[kind], &group->in_queue);
    queue->groups.version++;
    limits_choose(queue, group);
    return group;
}

struct group *group_acquire(struct queue *queue, enum chain kind, struct origin *origin) {
    struct group *group = group_find(queue, kind, origin->sender, origin->type);
    group = group ? group : group_create(queue, kind, origin);
    group->references++;
    return group;
}

void group_release(struct queue *queue, struct group *group) {
    if (--group->references || group->kind == BY_POOL)
        return;
    table_remove(&queue->groups.table, &group->node);
    list_remove(&group->in_queue);
    queue->groups.version++;
    free(group->limits.at);
    free(group);
}
