/* What the dispatcher's files offer one another. Included by model.h. */
#ifndef IPCRT_PARTS_H
#define IPCRT_PARTS_H

/* shelf.c */
void shelves_init(void);
void shelves_deinit(void);
struct entry *shelf_take(const struct queue *queue);
void shelf_return(const struct entry *entry);

/* entry.c */
struct entry *entry_new(struct flow *flow, struct body *body); /* takes a reference to each */
struct entry *entry_find(handle entry);                        /* NULL unless it is in a pool */
void entry_free(struct entry *entry);
void entry_set_flow(struct entry *entry, struct flow *flow);
void entry_set_shape(struct entry *entry, struct ipcrt_shape shape); /* its body must be here */
void chain_append(handle *first, struct entry *entry, enum chain chain);
void chain_remove(handle *first, struct entry *entry, enum chain chain);

/* body.c: a new body has no references */
struct body *body_new(size_t size, struct ipcrt_account *account, uint8_t **bytes);
/* In one of the dispatcher's own arenas if that is given and has room, and else on the heap. */
struct body *body_new_in(struct arena *arena, size_t size, uint8_t **bytes);
struct body *body_in_arena(struct arena *arena, uint64_t offset, size_t size);
void body_release(struct body *body);
uint32_t loan_open(struct client *reader, struct body *body);
void loan_close(struct client *reader, uint32_t loan, bool never_release);
void bodies_deinit(void);

/* origin.c */
struct flow *flow_acquire(struct queue *queue, struct origin *origin);
void flow_release(struct flow *flow);
struct group *group_find(struct queue *queue, enum chain kind, const char *sender,
                         const char *type);
uint64_t group_hash(enum chain kind, const char *sender, const char *type);
void origin_adopt(struct origin *origin, struct client *client);
void origin_confirm(struct origin *origin, uint64_t serial, unsigned flags, unsigned outcome);
bool origin_is_sound(const char *bytes, size_t size);

/* pool.c */
void pool_insert(struct entry *entry);
void pool_remove(struct entry *entry);
void pool_hold(struct entry *entry, struct client *holder);
void pool_unhold(struct entry *entry);
void pool_make_ready(struct entry *entry);
void pool_mark_victim(struct entry *entry);
struct entry *pool_first_ready(struct group *group, unsigned priorities);
#define ALL_PRIORITIES ((1u << IPCRT_PRIORITIES) - 1)
void pool_group(struct queue *queue);
void pool_count_groups(struct queue *queue);
struct entry *pool_bucket(struct queue *queue, enum chain chain, uint64_t hash);
uint64_t correlation_hash(const void *bytes, size_t size);

/* select.c */
bool selector_init(struct selector *selector, const uint8_t *bytes, size_t size);
void selector_deinit(struct selector *selector);
bool selector_matches(const struct selector *selector, const struct entry *entry);
bool selectors_may_overlap(const struct selector *a, const struct selector *b);
bool selector_may_find_more(struct selector *selector, struct queue *queue,
                            const struct entry *known);
struct entry *selector_first(struct selector *selector, struct queue *queue, unsigned priorities);
struct entry *selector_next(struct selector *selector, struct queue *queue);

/* plan.c */
enum fit { FITS, FITS_AFTER_RECALL, BLOCKED, REJECTED, NEVER_FITS };
void group_choose_limits(struct queue *queue, struct group *group);
bool limit_waits(const struct ipcrt_limit *limit);
unsigned flow_zero_limit(const struct flow *flow); /* IPCRT_NO_LIMIT unless it is synchronous */
bool flow_drops(const struct flow *flow); /* whether a dropping limit counts its messages */
enum fit plan_make_room(struct parcel *parcel, const struct queue *reaped);
void plan_force_room(struct entry *entry);
void plan_deinit(void);

/* victim.c */
bool victim_is_wanted(const struct entry *entry, const struct entry *newcomer);
void victim_defer(struct entry *entry);
void victim_forget(struct entry *entry); /* a deferred one, which is being taken or removed */
void victims_review(struct queue *queue);

/* outcome.c */
void entry_settle(struct entry *entry, unsigned outcome);
void entry_admit(struct entry *entry);
void entry_arrive(struct entry *entry);
void entry_keep_in_memory(struct entry *entry);
void entry_taken(struct entry *entry, struct client *taker);
void entry_consume(struct entry *entry);
void entry_return(struct entry *entry, bool counts, uint64_t delay_ns);
bool entry_reclaim(struct entry *entry);
void entry_discard(struct entry *entry, unsigned outcome);
void entry_throw_away(struct entry *entry, unsigned outcome);
void entry_drop(struct entry *entry);
void entry_bury(struct entry *entry, unsigned outcome);
void entry_expire(struct entry *entry);
void entry_set_aside(struct entry *entry);
void entry_move(struct entry *entry, struct queue *queue, struct origin *origin);
void entry_hold_back(struct entry *entry, uint64_t due_ns);
#define BACKING_OFF NEVER
#define LONGEST_DELAY_NS (UINT64_C(1) << 62)

/* debt.c */
void debt_open(const struct entry *request, struct client *taker);
void debt_cancel(const struct entry *request);
void debt_pay(struct entry *reply);
void debts_fail(struct client *client);
bool debt_is_open(struct ipcrt_id id);
void reply_expired(struct entry *reply);

/* errand.c */
bool errand_close(struct ipcrt_id id);
void errands_drop(struct client *client);
void reply_follow(struct entry *reply, struct ipcrt_id request);
void entry_follow(struct entry *entry);
void entry_unfollow(struct entry *entry, unsigned outcome);

/* dead.c */
void dead_letters_count(const struct entry *entry, int change);
void dead_letters_trim(void);
void dead_letters_deinit(void);

/* timer.c */
void timer_set(struct entry *entry);
void timer_clear(struct entry *entry);
void timers_run(void);
uint64_t timers_next_ns(void);

/* credit.c */
void credit_spend(struct route *route, size_t size);
void credit_want(struct route *route);
void credit_recall(struct route *route);
void credit_recall_queue(struct queue *queue);
void credit_grant_all(void);

/* parcel.c */
struct parcel *parcel_new(struct client *client);
void parcel_submit(struct parcel *parcel, uint64_t serial);
void parcel_finish(struct parcel *parcel, unsigned status); /* status 0 tells nobody */
void parcel_handed_over(struct entry *entry);
struct parcel *parcel_find(struct client *client, uint64_t serial);
void parcel_cancel(struct parcel *parcel);
void parcel_abort(struct parcel *parcel, unsigned status);
void waiters_admit(struct queue *queue);
void waiters_admit_all(struct queue *queue);
void waiters_withdraw(struct queue *queue);

/* feed.c */
void offer_describe(const struct entry *entry, struct ipcrt_offer *offer);
bool entry_shares_arena(const struct entry *entry);
bool feed_offer(struct feed *feed, struct entry *entry);
void feed_publish(struct feed *feed);
bool feed_reap(struct feed *feed);
void feed_recall(struct feed *feed);
struct entry *feed_offered(const struct feed *feed, uint32_t index);
uint32_t feed_demand(const struct feed *feed);
bool feed_carries(const struct feed *feed, const struct entry *entry);

/* dormant.c */
void dormant_init(void);
void dormant_add(struct feed *feed);
void dormant_rouse(struct feed *feed);
void dormant_rouse_for(const struct entry *entry);
bool dormant_any_wanted(struct queue *queue);

/* serve.c */
void feed_join_line(struct feed *feed);
void queue_reap(struct queue *queue);
void queue_review_in(struct queue *queue, uint64_t delay_ns);
void queue_serve(struct queue *queue);

/* queue.c */
void queue_release(struct queue *queue);

/* client.c */
struct client *courier_new(void);
void client_release(struct client *client);
void client_break(struct client *client, const char *offence);
void client_tell(struct client *client, uint64_t serial, unsigned kind, unsigned code,
                 uint32_t detail);
void client_status(struct client *client, uint64_t serial, unsigned status);
void client_wake(struct client *client);
bool client_park(struct client *client);
void client_publish(struct client *client);

/* lane.c: returns whether there was anything */
bool lane_read(struct client *client, uint64_t most_bytes);
#define WHOLE_LANE UINT64_MAX

/* journal.c */
void journal_start(int wake_fd);
bool journal_refuses(void);
void journal_put(struct entry *entry);
void journal_owe(struct entry *entry); /* once it has been put */
void journal_pledge(struct entry *entry);
void journal_confirm(struct client *client, uint64_t serial, bool flush);
/* The outcome is IPCRT_DELETED instead if the commit fails. */
void journal_receipt(struct client *client, uint64_t serial, unsigned outcome);
void journal_acked(struct client *client);
void journal_flush(struct client *client, uint64_t serial);
bool journal_finished(void);
bool journal_run(void);
uint64_t journal_next_ns(void);
bool journal_park(bool parked);
void journal_deinit(void);

/* pack.c */
void pack_changed(struct entry *entry);
void pack_forget(struct entry *entry);
void pack_load(struct entry *entry);
void pack_close(struct queue *queue);
uint64_t pack_id(const struct entry *entry);

/* spool.c */
void spool_attach(struct flow *flow);
void spool_link(struct entry *entry);
void spool_unlink(struct entry *entry);
void spool_stir(struct entry *entry);
bool spool_starts_with(const struct spool *spool, const struct entry *entry);

/* inspect.c */
void entry_describe(struct entry *entry, struct ipcrt_message *message);

/* trace.c: the note is an app's name, or NULL */
void trace_entry(const struct entry *entry, unsigned step, unsigned code, const char *note);
#define TRACE(...) (UNLIKELY(core.tracers) ? trace_entry(__VA_ARGS__) : (void)0)

/* keys.c */
bool keys_contain(const uint64_t key[2]);
void keys_add(const uint64_t key[2]);

#endif
