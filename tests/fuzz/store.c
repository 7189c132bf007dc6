/* Rows of the store. They get true checksums, so that the checks behind those are reached. */
#include "scene.h"

#define PACK 1

static void read_piece(char *piece, size_t size) {
    char payload[64], keep[IPCRT_PACK_SLOTS] = {[1] = true};
    size_t filled = 0;
    if (size >= piece_frame_size(8))
        piece_write_frame((uint8_t *)piece,
                          &(struct part){.data = (uint8_t *)"a payload", .size = 8}, PACK);
    for (unsigned slot = 0; slot < 2; slot++)
        ipcrt_piece_read(piece, size, PACK, slot, payload, sizeof payload, &filled);
    CHECK(filled <= sizeof payload && ipcrt_piece_compact(piece, size, PACK, keep) <= size);
}

static void restore(char *row, size_t size, bool of_keys) {
    uint64_t number = of_keys ? 1000 : PACK << IPCRT_PIECE_BITS;
    if (size >= sizeof(uint64_t))
        row_seal((uint8_t *)row, size, number);
    scene_open();
    (of_keys ? ipcrt_restore_keys : ipcrt_restore_manifest)(number, row, size);
    ipcrt_restore_finish();
    scene_close();
}

/* Two messages in the queue "q", with the input as the bits to flip. */
static void restore_altered(struct input *input) {
    static const char flow[] = "\1\0\16\0qprefix..a@s\0t";
    enum { HEADER = 24, RECORD = 56, SLOT_AT = 51 };
    char row[HEADER + 2 * RECORD + sizeof flow] = {
        [16] = 2, [18] = 1, [HEADER + RECORD + SLOT_AT] = 1};
    memcpy(row + HEADER + 2 * RECORD, flow, sizeof flow);
    while (input->left) {
        size_t at = INPUT_CHOICE(input, sizeof row);
        row[at] ^= (char)input_number(input, 1);
    }
    restore(row, sizeof row, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    unsigned kind = INPUT_CHOICE(&input, 4);
    if (kind == 3) {
        restore_altered(&input);
        return 0;
    }
    char *row = must(malloc(input.left));
    size = input_copy(&input, row, input.left);
    if (kind == 2)
        read_piece(row, size);
    else
        restore(row, size, kind);
    free(row);
    return 0;
}
