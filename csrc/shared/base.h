/* Clocks, rounding and hashing. */
#ifndef IPCRT_BASE_H
#define IPCRT_BASE_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MICROSECONDS UINT64_C(1000)
#define MILLISECONDS UINT64_C(1000000)
#define SECONDS UINT64_C(1000000000)
#define NEVER UINT64_MAX

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(size, unit) (((size) + (unit) - 1) / (unit) * (unit))
/* Inlines a per-message path whole, and keeps what is seldom run out of it. */
#define HOT __attribute__((flatten, noinline))
#define COLD __attribute__((noinline))
#define WILL_READ(address) __builtin_prefetch(address, 0)
#define WILL_WRITE(address) __builtin_prefetch(address, 1)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECONDS + (uint64_t)time.tv_nsec;
}

static inline uint64_t monotonic_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline uint64_t hash_mix(uint64_t a, uint64_t b) {
    __uint128_t product =
        (__uint128_t)(a ^ UINT64_C(0x9e3779b97f4a7c15)) * (b ^ UINT64_C(0xb7e151628aed2a6b));
    /* Adding the inputs keeps a zero factor from erasing the other. */
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + a + (b << 29 | b >> 35);
}

/* Part of the store's format: it must never change. */
static inline uint64_t hash_bytes(const void *data, size_t size, uint64_t seed) {
    const uint8_t *at = data;
    uint64_t even = hash_mix(seed, size), odd = ~even, words[4];
    for (; size >= sizeof words; size -= sizeof words, at += sizeof words) {
        memcpy(words, at, sizeof words);
        even = hash_mix(words[0], words[1] ^ even);
        odd = hash_mix(words[2], words[3] ^ odd);
    }
    memset(words, 0, sizeof words);
    if (size)
        memcpy(words, at, size);
    return hash_mix(hash_mix(words[0], words[1] ^ even), hash_mix(words[2], words[3] ^ odd));
}

#endif
