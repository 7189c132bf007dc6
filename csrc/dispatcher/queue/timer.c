/* A timer wheel for lifetimes and retry delays, so that setting and clearing one costs the same
 * however many there are. A timer more than a lap away is looked at once a lap. */
#include "queue.h"

#define TICK_BITS 23 /* 8 ms */
#define SLOTS 4096u

static struct {
    handle slots[SLOTS];
    uint64_t used[SLOTS / 64];
    uint64_t tick; /* the first that has not been run */
    uint64_t count;
} wheel;

static uint64_t timer_due_ns(const struct entry *entry) {
    uint64_t expires_ns = entry->expires_ns && !entry->outcome ? entry->expires_ns : NEVER;
    return entry->state == DELAYED ? MIN(entry->due_ns, expires_ns) : expires_ns;
}

COLD void timer_set(struct entry *entry) {
    timer_clear(entry);
    uint64_t due_ns = timer_due_ns(entry);
    if (due_ns == NEVER)
        return;
    if (!wheel.count++)
        wheel.tick = clocks.now_ns >> TICK_BITS;
    unsigned slot = MAX(due_ns >> TICK_BITS, wheel.tick) % SLOTS;
    entry->flags |= TIMED;
    entry->timer_slot = slot & (SLOTS - 1);
    chain_append(&wheel.slots[slot], entry, BY_TIMER);
    wheel.used[slot / 64] |= UINT64_C(1) << slot % 64;
}

void timer_clear(struct entry *entry) {
    if (LIKELY(!(entry->flags & TIMED)))
        return;
    unsigned slot = entry->timer_slot;
    entry->flags &= ~TIMED;
    wheel.count--;
    chain_remove(&wheel.slots[slot], entry, BY_TIMER);
    if (!wheel.slots[slot])
        wheel.used[slot / 64] &= ~(UINT64_C(1) << slot % 64);
}

static void timers_run_slot(unsigned slot, void (*fire)(struct entry *)) {
    /* Firing one timer can clear others, so note them all first. */
    ARRAY(struct entry *) due = {0};
    for (struct entry *entry = entry_or_null(wheel.slots[slot]); entry;
         entry = entry_or_null(entry->links[BY_TIMER].next))
        if (timer_due_ns(entry) <= clocks.now_ns)
            PUSH(due, entry);
    for (size_t i = 0; i < due.count; i++)
        if (due.at[i]->flags & TIMED)
            fire(due.at[i]);
    free(due.at);
}

void timers_run(void (*fire)(struct entry *)) {
    uint64_t now = clocks.now_ns >> TICK_BITS;
    if (wheel.count && now > wheel.tick + SLOTS)
        wheel.tick = now - SLOTS;
    while (wheel.count && wheel.tick < now)
        timers_run_slot(wheel.tick++ % SLOTS, fire);
}

uint64_t timers_next_ns(void) {
    if (!wheel.count)
        return NEVER;
    for (uint64_t tick = wheel.tick;; tick += 64 - tick % 64) {
        uint64_t ahead = wheel.used[tick % SLOTS / 64] >> tick % 64;
        if (ahead)
            return (tick + (uint64_t)__builtin_ctzll(ahead) + 1) << TICK_BITS;
    }
}
