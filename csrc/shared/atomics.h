/* The whole vocabulary of atomics. Each use says what it pairs with. */
#ifndef IPCRT_ATOMICS_H
#define IPCRT_ATOMICS_H

#include <stdatomic.h>

/* Two 64-byte lines, since some processors fetch them in pairs. */
#define CACHE_ALIGNED _Alignas(128)

#define LOAD(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define STORE(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)
#define ACQUIRE(word) atomic_load_explicit(&(word), memory_order_acquire)
#define RELEASE(word, value) atomic_store_explicit(&(word), value, memory_order_release)

/* The two halves of a fence. When two parties each ANNOUNCE one word and then OBSERVE the
 * other's, at least one sees the other. */
#define ANNOUNCE(word, value) atomic_store_explicit(&(word), value, memory_order_seq_cst)
#define OBSERVE(word) atomic_load_explicit(&(word), memory_order_seq_cst)

/* Both count as an ANNOUNCE. */
#define SWAP(word, value) atomic_exchange(&(word), value)
#define CAS(word, expected, value) atomic_compare_exchange_strong(&(word), expected, value)

#endif
