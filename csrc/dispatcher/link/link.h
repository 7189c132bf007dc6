/* The link layer: the per-message work of links, whose protocol is in Python. Messages leave a
 * transmission queue through *spools*, and enter other queues through the *intake*. */
#ifndef IPCRT_LINK_H
#define IPCRT_LINK_H

#include "../app/app.h"

/* link_client.c */
extern struct client link_client;
void link_client_init(void);

/* link/spool.c: all but the first are operations of struct queue_kind */
struct entry *spool_find(struct spool *spool, unsigned priority, uint64_t number);
void spool_attach(struct flow *flow);
void spool_detach(struct flow *flow);
void spool_link(struct entry *entry);
void spool_unlink(struct entry *entry);
void spool_mark_dirty(struct entry *entry);
bool spool_wants_victim(const struct entry *entry);
uint64_t spool_victim_deadline_ns(struct entry *entry);

/* frame.c: until then the bridge manager needs a CPU, which a spin wait would take from it */
extern uint64_t frames_busy_until_ns;

#endif
