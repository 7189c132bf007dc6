/* The link client stands for all links: it is the sender of what they bring, and holds what they
 * transmit. It has no lanes, so its statuses go to Python as notices. */
#include "link.h"

struct client link_client;

static void link_client_tell(struct party *party, uint64_t serial, unsigned kind, unsigned code,
                             uint32_t detail) {
    (void)party, (void)detail;
    if (kind == IPCRT_STATUS)
        NOTIFY(.kind = IPCRT_INTAKE_STATUS, .subject = serial, .code = code);
}

void link_client_init(void) {
    static struct ipcrt_app_counters counters;
    link_client = (struct client){
        .party = {.references = 1, .counters = &counters, .tell = link_client_tell}};
    list_init(&link_client.pending_sends);
}
