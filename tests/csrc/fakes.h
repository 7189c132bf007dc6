/* A clock, chance and a store that the test controls, so that a seed always plays the same. */
#ifndef TESTS_FAKES_H
#define TESTS_FAKES_H

#include "rig.h"

extern uint64_t fake_now_ns, fake_chance;

static inline uint32_t below(uint64_t bound) {
    return (uint32_t)(hash_mix(++fake_chance, 0) % bound);
}
static inline bool one_in(unsigned odds) { return !below(odds); }
#define ANY_OF(array) ((array)[below(COUNT_OF(array))])

struct row {
    uint32_t kind; /* the write that made it */
    uint64_t number;
    char *data;
    size_t size;
};

struct disk {
    ARRAY(struct row) rows; /* in the order of their numbers */
};
extern struct disk disk;

/* Ends the batch that was handed over, if any. Only IPCRT_DONE writes it. */
void disk_commit(unsigned status);
void disk_load(uint64_t pack);
bool disk_read(const struct ipcrt_message *message, char *payload);
void disk_restore(void);
struct disk disk_copy(void);
void disk_wipe(void);

#endif
