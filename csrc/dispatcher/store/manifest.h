/* The format of a manifest's row: a header, the records, the flows that they name, and then any
 * attributes. manifest.c writes it, and restore.c reads it. */
#ifndef IPCRT_MANIFEST_H
#define IPCRT_MANIFEST_H

#include "../../shared/layout.h"

struct manifest_header {
    uint64_t checksum, stored_bytes;
    uint16_t records, flows;
    uint32_t continues; /* it adds to the row before, instead of listing the whole pack */
};

struct manifest_record {
    uint64_t order, serial, created_ns;
    uint64_t expires_ns; /* wall time */
    uint64_t correlation;
    struct ipcrt_shape shape;
    uint16_t deliveries;
    uint8_t flow, slot, priority, outcome, flags, by_default;
};

struct manifest_flow {
    uint16_t name_size, origin_size; /* the queue's name and the origin follow */
};

/* Something that few records have. Its value follows. */
struct manifest_attribute {
    uint8_t slot, kind;
    uint16_t size;
};

enum { ATTRIBUTE_DUE = 1 /* 8 bytes: the wall time before which it is not offered */ };
enum { RECORD_DISPOSABLE = 32 }; /* the other flags of a record are those of its entry */

_Static_assert(sizeof(struct manifest_header) == 24 && sizeof(struct manifest_record) == 56,
               "the store is a format");

#endif
