/* Messages as they cross a link: a run of these, each followed by its payload unless that comes in
 * segments. docs/wire.md describes the format. */
#ifndef IPCRT_WIRE_H
#define IPCRT_WIRE_H

#include "../../shared/layout.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

enum wire_flag {
    WIRE_PERSISTENT = 1,
    WIRE_BY_DEFAULT = 2,
    WIRE_CONFIRM_CONSUMED = 4,
    WIRE_TTL_FROM_TIMEOUT = 8
};

struct wire_record {
    uint64_t number, serial, created_ns;
    uint64_t lifetime_ns; /* what is left of it; 0 for none */
    struct ipcrt_shape shape;
    uint8_t origin, flags;
};

#define WIRE_RECORD_BYTES 42u
_Static_assert(offsetof(struct wire_record, flags) + 1 == WIRE_RECORD_BYTES, "it is a format");

#endif
