/* Pieces: runs of checksummed frames. Nothing here touches the dispatcher's state, so any thread
 * may call it. */
#include "store.h"

#define FRAME_MARK 0xf7a3u

struct frame_header {
    uint64_t checksum;
    uint32_t size;
    uint16_t slot, mark;
};

size_t piece_frame_size(size_t payload_size) {
    return sizeof(struct frame_header) + ROUND_UP(payload_size, 8);
}

static uint64_t frame_checksum(const void *payload, size_t size, uint64_t pack, unsigned slot) {
    return hash_bytes(payload, size, pack * IPCRT_PACK_SLOTS + slot);
}

/* The checksum is of the copy, since the sender can still write to its arena. */
void piece_write_frame(uint8_t *to, const struct part *part, uint64_t pack) {
    struct frame_header header = {0, part->size, part->slot, FRAME_MARK};
    memset(to + piece_frame_size(part->size) - 8, 0, 8);
    ipcrt_snapshot(to + sizeof header, part->data, part->size);
    header.checksum = frame_checksum(to + sizeof header, part->size, pack, part->slot);
    memcpy(to, &header, sizeof header);
}

/* After a damaged frame it searches for the next, so that damage stays with one message. */
bool piece_next_frame(const char *piece, size_t size, size_t *at, uint64_t pack,
                      struct piece_frame *frame) {
    for (struct frame_header header; *at + sizeof header <= size; *at += 8) {
        memcpy(&header, piece + *at, sizeof header);
        if (header.mark != FRAME_MARK || piece_frame_size(header.size) > size - *at)
            continue;
        const uint8_t *payload = (const uint8_t *)piece + *at + sizeof header;
        bool sound = header.checksum == frame_checksum(payload, header.size, pack, header.slot);
        *frame = (struct piece_frame){payload, header.size, header.slot, sound};
        *at += sound ? piece_frame_size(header.size) : 8;
        return true;
    }
    return false;
}

bool ipcrt_piece_read(const char *piece, size_t piece_size, uint64_t pack, unsigned slot,
                      char *payload, size_t size, size_t *filled) {
    /* A damaged frame may name the wrong slot, so a sound one comes first. */
    struct piece_frame frame, found = {0};
    for (size_t at = 0; !found.sound && piece_next_frame(piece, piece_size, &at, pack, &frame);)
        if (frame.slot == slot && (frame.sound || !found.payload))
            found = frame;
    if (!found.payload)
        return true;
    size_t count = MIN(found.size, size - *filled);
    memcpy(payload + *filled, found.payload, count);
    *filled += count;
    return found.sound && count == found.size;
}

size_t ipcrt_piece_compact(char *piece, size_t piece_size, uint64_t pack, const char *keep) {
    struct piece_frame frame;
    size_t kept = 0, at = 0, start = 0;
    while (piece_next_frame(piece, piece_size, &at, pack, &frame) && frame.sound &&
           at - start == piece_frame_size(frame.size) && frame.slot < IPCRT_PACK_SLOTS) {
        if (keep[frame.slot]) {
            memmove(piece + kept, piece + start, at - start);
            kept += at - start;
        }
        start = at;
    }
    /* From any damage on, everything stays: it is reported when its message is read. */
    memmove(piece + kept, piece + start, piece_size - start);
    return kept + piece_size - start;
}

/* The counterpart of row_seal. */
bool ipcrt_row_is_sound(uint64_t row, const char *data, size_t size) {
    uint64_t checksum;
    if (size < sizeof checksum)
        return false;
    memcpy(&checksum, data, sizeof checksum);
    return checksum == hash_bytes(data + sizeof checksum, size - sizeof checksum, row);
}
