/* A chained hash table keyed by bytes. */
#include "util.h"

static struct table_node **table_bucket(const struct table *table, uint64_t hash) {
    return &table->buckets[hash & (table->capacity - 1)];
}

static void table_link(struct table *table, struct table_node *node) {
    node->next = *table_bucket(table, node->hash);
    *table_bucket(table, node->hash) = node;
}

static void table_grow(struct table *table) {
    struct table old = *table;
    table->capacity = MAX(old.capacity * 2, 8);
    table->buckets = must(calloc(table->capacity, sizeof *table->buckets));
    for (size_t i = 0; i < old.capacity; i++)
        for (struct table_node *node = old.buckets[i], *next; node; node = next) {
            next = node->next;
            table_link(table, node);
        }
    free(old.buckets);
}

void *table_find(const struct table *table, const void *key, size_t key_size, size_t offset) {
    if (!table->count)
        return NULL;
    uint64_t hash = hash_bytes(key, key_size, 0);
    struct table_node *node = *table_bucket(table, hash);
    while (node && (node->key_size != key_size || memcmp(node->key, key, key_size)))
        node = node->next;
    return node ? (char *)node - offset : NULL;
}

void table_add(struct table *table, struct table_node *node, const void *key, size_t key_size) {
    if (table->count++ == table->capacity)
        table_grow(table);
    *node = (struct table_node){NULL, key, key_size, hash_bytes(key, key_size, 0)};
    table_link(table, node);
}

void table_remove(struct table *table, struct table_node *node) {
    struct table_node **link = table_bucket(table, node->hash);
    while (*link != node)
        link = &(*link)->next;
    *link = node->next;
    if (--table->count == 0) {
        free(table->buckets);
        *table = (struct table){0};
    }
}
