/* Origins: who sent a message where, and with what type. Each is kept once, and lasts as long as a
 * flow, a notice or Python refers to it. */
#include "queue.h"

#define REPLY_PREFIX "ipcrt.reply."
#define RUNTIME_PREFIX "ipcrt." /* no app may send such a type */

static struct table origins;
static uint64_t origins_made;

bool origin_is_sound(const char *bytes, size_t size) {
    size_t prefix = sizeof(uint64_t);
    return size > prefix && size <= IPCRT_MAX_ORIGIN && !bytes[size - 1] &&
           prefix + strlen(bytes + prefix) + 1 < size;
}

struct origin *ipcrt_origin_intern(const void *bytes, size_t size) {
    assert(origin_is_sound(bytes, size));
    struct origin *origin = TABLE_FIND(struct origin, &origins, bytes, size);
    if (!origin) {
        origin = must(calloc(1, sizeof *origin + size));
        memcpy(origin->bytes, bytes, origin->size = size);
        memcpy(&origin->id_prefix, bytes, sizeof origin->id_prefix);
        origin->number = ++origins_made;
        origin->sender = origin->bytes + sizeof origin->id_prefix;
        origin->type = origin->sender + strlen(origin->sender) + 1;
        origin->asks = *origin_field(origin, IPCRT_REPLY_TO_FIELD);
        const char *to = origin_field(origin, IPCRT_TO_FIELD);
        origin->answers = *to && !strncmp(to, REPLY_PREFIX, strlen(REPLY_PREFIX));
        origin->remote = strchr(origin_field(origin, IPCRT_PATH_FIELD), '\n');
        origin->published = *origin_field(origin, IPCRT_TOPIC_FIELD);
        origin->reports = !strncmp(origin->type, RUNTIME_PREFIX, strlen(RUNTIME_PREFIX));
        list_init(&origin->flows);
        table_add(&origins, &origin->node, origin->bytes, size);
    }
    origin->references++;
    return origin;
}

/* Makes `party`, if any, the one who gets the origin's receipts, unless it has one already. */
void origin_adopt(struct origin *origin, struct party *party) {
    if (origin->party || !party)
        return;
    origin->party = party;
    party->references++;
}

/* Tells the sender what became of a message with those flags. */
COLD void origin_confirm(struct origin *origin, uint64_t serial, unsigned flags, unsigned outcome) {
    if (flags & IPCRT_CONFIRM_BY_MESSAGE) {
        origin->references++;
        NOTIFY(.kind = IPCRT_ANSWER, .subject = serial, .code = outcome, .flags = flags,
               .origin = origin);
    }
    if (origin->party)
        party_receipt(origin->party, serial, outcome);
}

void ipcrt_origin_release(struct origin *origin) {
    if (--origin->references)
        return;
    table_remove(&origins, &origin->node);
    if (origin->party)
        party_release(origin->party);
    free(origin);
}

const char *ipcrt_origin_bytes(const struct origin *origin, size_t *size) {
    *size = origin->size;
    return origin->bytes;
}
