/* How messages are named, for the dispatcher and apps alike: ids as text, and origins' fields. */
#ifndef IPCRT_IDENTITY_H
#define IPCRT_IDENTITY_H

#include "base.h"
#include "constants.h"

#define IPCRT_ID_DIGITS 32

struct ipcrt_id {
    uint64_t prefix, serial;
};

static inline void ipcrt_id_format(struct ipcrt_id id, char *digits) {
    for (unsigned i = 0; i < 16; i++) {
        digits[15 - i] = "0123456789abcdef"[id.prefix >> 4 * i & 15];
        digits[31 - i] = "0123456789abcdef"[id.serial >> 4 * i & 15];
    }
}

/* Text that is not hexadecimal gives some id, which is as good as a wrong one. */
static inline struct ipcrt_id ipcrt_id_parse(const uint8_t *digits) {
    struct ipcrt_id id = {0};
    for (unsigned i = 0; i < 16; i++) {
        id.prefix = id.prefix << 4 | ((digits[i] + 9u * (digits[i] >> 6)) & 15);
        id.serial = id.serial << 4 | ((digits[16 + i] + 9u * (digits[16 + i] >> 6)) & 15);
    }
    return id;
}

/* `origin` must end with a NUL. A field that it lacks is empty. */
static inline const char *ipcrt_origin_field(const char *origin, size_t size,
                                             enum ipcrt_origin_field index) {
    const char *field = origin + sizeof(uint64_t);
    for (; index && field < origin + size; index--)
        field += strlen(field) + 1;
    return field < origin + size ? field : "";
}

#endif
