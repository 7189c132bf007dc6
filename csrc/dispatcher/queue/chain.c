/* Chains: doubly linked lists of entries, by handle. An entry has one link for each enum chain. */
#include "queue.h"

void chain_append(handle *first, struct entry *entry, enum chain chain) {
    entry->links[chain].next = 0;
    if (!*first) {
        *first = entry->links[chain].prev = entry->self;
        return;
    }
    handle *last = &entry_at(*first)->links[chain].prev;
    entry->links[chain].prev = *last;
    entry_at(*last)->links[chain].next = entry->self;
    *last = entry->self;
}

void chain_remove(handle *first, struct entry *entry, enum chain chain) {
    handle prev = entry->links[chain].prev, next = entry->links[chain].next;
    if (*first == entry->self)
        *first = next;
    else
        entry_at(prev)->links[chain].next = next;
    if (*first)
        entry_at(next ? next : *first)->links[chain].prev = prev;
}
