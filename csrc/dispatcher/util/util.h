/* The lowest layer: intrusive lists, growing arrays, a table keyed by bytes, the time, and notices
 * for Python. The dispatcher cannot keep its promises without memory, so running out ends it;
 * quotas keep apps from causing that. */
#ifndef IPCRT_UTIL_H
#define IPCRT_UTIL_H

#include <poll.h>
#include <stdio.h>

#include "../../shared/base.h"
#include "../api.h"

static inline void *must(void *memory) {
    if (UNLIKELY(!memory)) {
        if (poll(&(struct pollfd){.fd = 2, .events = POLLOUT}, 1, 0) >
            0) /* the log may be stalled */
            fputs("ipcrt: the dispatcher is out of memory\n", stderr);
        abort();
    }
    return memory;
}

#define NEW(type) ((type *)must(calloc(1, sizeof(type))))
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Circular. A head needs list_init; a zeroed node is in no list. */
struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *head) { head->prev = head->next = head; }
static inline bool list_empty(const struct list *head) { return head->next == head; }
static inline bool list_linked(const struct list *node) { return node->next; }

/* Does nothing to a node that is already in a list. */
static inline void list_add(struct list *head, struct list *node) {
    if (list_linked(node))
        return;
    *node = (struct list){head->prev, head};
    head->prev = head->prev->next = node;
}

static inline void list_remove(struct list *node) {
    if (!list_linked(node))
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    *node = (struct list){0};
}

static inline void list_move(struct list *head, struct list *node) {
    list_remove(node);
    list_add(head, node);
}

#define FIRST(head, type, member)                                                                  \
    (list_empty(head) ? NULL : container_of((head)->next, type, member))

/* The body may remove the current item, and no other. */
#define EACH(type, item, head, member)                                                             \
    for (type *item = container_of((head)->next, type, member), *item##_next;                      \
         &item->member != (head) &&                                                                \
         (item##_next = container_of(item->member.next, type, member), true);                      \
         item = item##_next)

#define ARRAY(type) NAMED_ARRAY(, type)
#define NAMED_ARRAY(name, type)                                                                    \
    struct name {                                                                                  \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

static inline void *array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (LIKELY(needed <= *capacity))
        return items;
    *capacity = MAX(needed, *capacity * 2);
    return must(realloc(items, *capacity * item_size));
}

/* Adds `more` uninitialised items and yields the first. */
#define EXTEND(array, more)                                                                        \
    ((array).at =                                                                                  \
         array_grow((array).at, &(array).capacity, (array).count + (more), sizeof *(array).at),    \
     (array).count += (more), (array).at + (array).count - (more))
#define PUSH(array, ...)                                                                           \
    do {                                                                                           \
        __typeof__(*(array).at) pushed = __VA_ARGS__;                                              \
        *EXTEND(array, 1) = pushed;                                                                \
    } while (0)
#define FREE_ARRAY(array) (free((array).at), memset(&(array), 0, sizeof(array)))

/* For an array of pointers that is indexed by slot. */
#define SLOT(array, slot) ((slot) < (array).count ? (array).at[slot] : NULL)
#define SET_SLOT(array, slot, value)                                                               \
    do {                                                                                           \
        while ((array).count <= (slot))                                                            \
            PUSH(array, NULL);                                                                     \
        (array).at[slot] = (value);                                                                \
    } while (0)

struct table_node {
    struct table_node *next;
    const void *key;
    size_t key_size;
    uint64_t hash;
};

struct table {
    struct table_node **buckets;
    size_t count, capacity;
};

/* Returns the object whose node, at `offset` within it, has that key; or NULL. */
void *table_find(const struct table *table, const void *key, size_t key_size, size_t offset);
#define TABLE_FIND(type, table, key, size)                                                         \
    ((type *)table_find(table, key, size, offsetof(type, node)))
/* `key` must last as long as the node is in the table. */
void table_add(struct table *table, struct table_node *node, const void *key, size_t key_size);
void table_remove(struct table *table, struct table_node *node);

extern struct clocks {
    uint64_t now_ns, wall_ns;
} clocks;
void clocks_read(void);

extern struct notices {
    struct ipcrt_notice *at;
    size_t count, capacity, read;
} notices;
#define NOTIFY(...) PUSH(notices, {__VA_ARGS__})

#endif
