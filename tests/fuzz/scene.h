/* What the C fuzzers share: their input, and a dispatcher that must end each run empty. */
#ifndef FUZZ_SCENE_H
#define FUZZ_SCENE_H

#include "fakes.h"

struct input {
    const uint8_t *at;
    size_t left;
};

/* Past the end of the input, these give fewer bytes and zeros. */
size_t input_copy(struct input *input, void *to, size_t size);
uint64_t input_number(struct input *input, size_t size);
#define INPUT_CHOICE(input, count) (input_number(input, 1) % (count))

enum place { DEAD, OWN, STANDING, TIGHT, DROPPING, SYNCHRONOUS_OWN, REPLICATED, OUTGOING, PLACES };
extern struct queue *queues[PLACES];

struct origin *scene_origin(uint64_t prefix, const char *type, const char *to,
                            const char *reply_to);
void scene_open(void);
/* One pass of the scan, with Python's and the store's answers. */
void scene_turn(unsigned disk_status);
void scene_quiesce(void);
void scene_close(void);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
