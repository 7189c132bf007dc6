/* The types of the module ipcrt._glue, for the calls that happen once per message: cffi would drop
 * the GIL on each. ipcrt/_glue.pyi describes them as Python sees them.
 *
 * The glue converts arguments, calls the client core, and hands anything unusual to Python. The GIL
 * is what lets threads share a connection, so no Python code runs between claiming a resource and
 * using it. The files are listed lowest first, and each calls only those before it. */
#ifndef IPCRT_GLUE_H
#define IPCRT_GLUE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "../client/client.h"
#include "../shared/identity.h"

#define OBJECT(pointer) ((PyObject *)(pointer))
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define CALL(name, function, doc) {name, METHOD(function), METH_FASTCALL | METH_KEYWORDS, doc}
#define MEMBER_AT(type, name, path, code, flags) {name, code, offsetof(type, path), flags, NULL}
#define MEMBER(type, field, code, flags) MEMBER_AT(type, #field, field, code, flags)

#define ARRAY_HEADER "ipcrt.array" /* an array's dtype and shape, which `headers` leaves out */

#define MAX_SHARED_ARENA (256 << 20) /* a larger one is unmapped as soon as it has served */

/* Well inside what the dispatcher allows. */
#define MAX_PENDING_SENDS (IPCRT_MAX_PENDING_SENDS / 2)

/* Why a send could not be published. */
enum obstacle { NO_ROOM = 1, NO_ARENA, NO_ROUTE };

/* The call that made a draft. The first two need routes of their own. */
enum purpose { REQUEST = 1, PUBLISH, SEND, REPLY, LOAN };

typedef struct {
    PyObject_HEAD
    uint8_t *bytes;
    size_t size;
    struct ipcrt_arena *arena; /* set if this app writes it */
    uint8_t *copy_on_write;    /* of an arena: a private mapping of the same file, or NULL */
} Mapping;

typedef struct {
    PyObject_HEAD
    struct ipcrt_connection core;
    Mapping *lanes, *alive;
    PyObject *routes, *feeds, *mappings, *completions; /* dicts */
    PyObject *to_wake;                /* a list of the `waiter`s of completions that have changed */
    PyObject *last_route, *last_feed; /* spare most calls a look-up */
    PyObject *replies;                /* the Feed of replies, once there has been a request */
    PyObject *app;                    /* a weak reference */
    PyObject *reply_later;            /* if set, what stands in for Message.reply */
    long late_replies;
    long unacked, unacked_threshold; /* from the threshold on, Python checks each receive */
    long acks;                       /* and nacks, so far */
    unsigned long stagings;          /* times that a transaction has begun to stage */
    uint32_t pending_sends;          /* sends without credit that wait for a place */
    uint32_t sleepers;               /* threads that may be polling the bell */
    char closing;                    /* no more sends: the last flush must cover them all */
    char may_wait;                   /* a copy of the app's */
} Connection;

typedef struct {
    PyObject_HEAD
    struct ipcrt_credit credit;
    PyObject *key;          /* in the connection's `routes` */
    PyObject *arena;        /* a Mapping or None */
    PyObject *reply_prefix; /* bytes: what the address of a reply to its requests starts with */
    char persistent, may_persist;
    char replicated; /* it leads to a broker */
    char retired;    /* its slot may be about to mean another route */
    uint32_t pending_sends;
    long medium_sends;
} Route;

/* What the dispatcher has said so far about one record: its status, and any outcome or reply. */
typedef struct {
    PyObject_HEAD
    unsigned long long serial;
    unsigned detail;
    unsigned short status, outcome;
    char placed, wants_receipt, at_risk, is_pending_send;
    Route *route;
    PyObject *waiter, *reply;
    PyObject *acks; /* of a commit: a tuple of the messages that it acknowledges */
} Completion;

/* Part of a mapping that this app holds: a body that it reads, or the buffer of a loan. */
typedef struct {
    PyObject_HEAD
    Mapping *mapping;
    uint8_t *bytes;
    size_t size;
    Connection *connection; /* set while the lease must be given back */
    uint32_t number;
    unsigned long forks;
    size_t whole_pages; /* bytes, from `bytes` on, that share no page with another body; or 0 */
    void *parked;       /* where those pages are, while private ones take their place */
    bool must_copy;     /* the app can still write it, so it cannot be sent in place */
} Lease;

/* The arguments of a send. Whoever holds it owns a reference to each object. */
struct draft {
    PyObject *to, *type, *confirm, *confirm_to, *key, *timeout;
    PyObject *body, *headers, *correlation;
    PyObject *id_prefix, *identity; /* of a message from a broker */
    PyObject *completion;
    struct ipcrt_outgoing message; /* points into the objects above */
    Py_buffer view;                /* of the body; for bytes and str, only `len` is set */
    unsigned char flags, purpose;
    bool bare;      /* it has only `to`, a plain body and perhaps a completion */
    char published; /* its record has been written */
    double deadline;
};

typedef struct {
    PyObject_HEAD
    struct draft draft;
    Py_ssize_t position; /* of a batch: how many of its bodies have been published */
} Draft;

typedef struct {
    PyObject_HEAD
    PyObject *encoded;
    PyObject *decoded; /* a tuple indexed by enum ipcrt_origin_field, made on first use */
    bool is_request;
} Origin;

typedef struct {
    PyObject_HEAD
    struct ipcrt_reader reader;
    unsigned short slot;
    unsigned demand, users;
    long long in_hand; /* messages taken, less the tasks that a JoinableQueue has finished */
    char retired;
    PyObject *key; /* in the connection's `feeds` */
    Mapping *lanes;
    PyObject *missing; /* names an offer whose payload must be fetched */
    PyObject *fetched; /* such a name, and a Mapping of that payload */
    Origin *contexts[IPCRT_CONTEXTS];
} Feed;

/* FINAL: taking it was the end of it. ACKED covers a nack. ACKING: waiting for room in FIFOOut. */
enum ack_state { FINAL, UNACKED, ACKED, BROWSED, ACKING };

typedef struct {
    PyObject_HEAD
    PyObject *body; /* bytes; in a LeasedMessage, a Lease until bytes are asked for */
    PyObject *tail; /* the rest of the payload as bytes, or NULL */
    PyObject *headers;
    Origin *origin;
    Connection *connection;
    PyObject *owner; /* the App, kept open by a message that needs an ack or a reply */
    struct ipcrt_shape shape;
    unsigned long long serial;
    uint64_t created_ns, expires_ns;
    unsigned handle;
    unsigned short deliveries;
    unsigned char priority, outcome, flags, ack_state;
} Message;

typedef struct {
    PyObject_HEAD
    PyObject *connection;
    PyObject *receipt_type; /* a subclass of Receipt */
    char may_wait; /* if not, what Python returns for a call that has to wait is passed on */
} App;

/* What ipcrt/_client/messaging/message.py supplies through `configure`. */
#define HOOKS(X)                                                                                   \
    X(encode_body)                                                                                 \
    X(encode_headers)                                                                              \
    X(decode_headers)                                                                              \
    X(decode_origin)                                                                               \
    X(TooLarge)                                                                                    \
    X(decode)                                                                                      \
    X(nack)                                                                                        \
    X(finish_ack) X(give_back) X(refuse_reply) X(death) X(describe) X(enter_async) X(exit_async)
#define DECLARE_HOOK(name) PyObject *name;

extern struct glue {
    PyTypeObject *Guard, *Mapping, *Connection, *Route, *Completion, *Lease, *Draft, *Origin, *Feed,
        *Message, *LeasedMessage, *App, *Loan, *Receipt, *Receiver, *Demand;
    unsigned long forks;
    HOOKS(DECLARE_HOOK)
} glue;

static inline void object_free(void *object) {
    PyTypeObject *type = Py_TYPE(OBJECT(object));
    type->tp_free(object);
    Py_DECREF(type);
}

static inline bool is_given(PyObject *argument) { return argument && argument != Py_None; }

static inline PyObject *or_none(PyObject *value) { return value ? value : Py_None; }

static inline PyObject *return_self(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_NewRef(self);
}

static inline PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

typedef PyObject *AppMethod(App *, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
typedef PyObject *MessageMethod(Message *, PyObject *const *, Py_ssize_t, PyObject *);

/* arguments.c */
struct signature {
    const char *function;
    Py_ssize_t required, positional;
    const char *names[13];
    PyObject *interned[13];
};
bool arguments_parse(struct signature *signature, PyObject *const *args, Py_ssize_t count,
                     PyObject *keywords, PyObject **values);
bool seconds_parse(PyObject *value, const char *name, double *seconds);
double deadline_after(double seconds);
bool is_past(double deadline);
uint64_t seconds_to_ns(double seconds);
void *look_up(PyObject *dict, PyObject *key, PyObject **last);
bool key_is(PyObject *key, PyObject *first, PyObject *second, PyObject *third);
PyObject *call_as_method(PyObject *function, void *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords);

/* memory.c */
Lease *lease_new(Mapping *mapping, uint8_t *bytes, size_t size);
bool lease_make_private(Lease *self);

/* draft.c */
bool body_borrow(PyObject *body, struct draft *draft);
bool draft_init(struct draft *draft, enum purpose purpose, PyObject *const *args, Py_ssize_t count,
                PyObject *keywords);
PyObject *draft_variant(const struct draft *draft);
PyObject *route_key(const struct draft *draft);
void draft_deinit(struct draft *draft);
PyObject *draft_box(struct draft *draft);

/* message.c */
Origin *origin_new(const void *bytes, size_t size);
Message *message_new(Connection *connection, const struct ipcrt_offer *offer, Origin *origin,
                     const uint8_t *payload, Mapping *mapping);
void message_dealloc(Message *self);
PyObject *message_origin_field(Message *self, void *field);
struct ipcrt_id message_identity(const Message *self);

/* ack.c */
void message_set_ack_state(Message *message, enum ack_state state);
bool message_post_ack(Message *message, uint8_t kind, uint8_t flags, const void *payload,
                      size_t size);
PyObject *message_post_method(Message *self, PyObject *args);
PyObject *message_change_ack_state(Message *self, PyObject *args);
void acks_set_ack_state(PyObject *acks, enum ack_state state);

/* feed.c */
bool feed_has_moved(const Feed *self, uint64_t mark);
PyObject *feed_has_offer(Connection *connection, Feed *feed);
PyObject *feed_take(Connection *connection, Feed *feed, Py_ssize_t max, App *owner);

/* demand.c */
struct demand {
    Connection *connection;
    struct feed_use {
        Feed *feed;
        uint64_t mark;     /* at the last look */
        unsigned declared; /* its part of the feed's `demand` */
    } *uses;
    size_t count, asked;
    unsigned wanted; /* messages, of each feed */
};
void demand_use(struct demand *self, Feed *feed, uint64_t mark);
bool demand_ask(struct demand *self);
bool demand_answered(const struct demand *self);
void demand_withdraw(struct demand *self);

/* completion.c */
Completion *completion_new(Connection *connection, uint64_t serial);
void connection_apply_event(Connection *self, const struct ipcrt_event *event);
bool connection_take_replies(Connection *connection);

/* wait.c */
bool connection_drain(Connection *self);
void connection_close_bell(Connection *self);
bool connection_wait(Connection *self, uint32_t seen, double deadline);

/* route.c */
bool arena_is_current(const Connection *connection, const Route *route);
int connection_put(Connection *connection, Route *route, struct draft *draft, bool staged);
PyObject *connection_put_run(Connection *connection, PyObject *args);

/* receipt.c */
PyObject *receipt_new(PyTypeObject *type, PyObject *connection, PyObject *completion, PyObject *to);

/* send.c */
Route *route_for(Connection *connection, const struct draft *draft);
PyObject *app_send_draft(App *self, struct draft *draft);
MessageMethod message_reply_now, message_reply;
AppMethod app_send, app_publish, app_request;

/* loan.c */
AppMethod app_loan;

/* recv.c */
AppMethod app_receiver, app_batch_receiver, app_recv, app_recv_many;

#endif
