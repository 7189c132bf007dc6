/* CPython glue for the calls that happen once per message. cffi would drop the GIL on each.
 *
 * It converts arguments, calls the client core, and hands anything unusual to Python. The GIL is
 * what lets threads share a session, so no Python code runs between claiming a resource and using
 * it. ipcrt/_glue.pyi describes the types. */
#ifndef IPCRT_GLUE_H
#define IPCRT_GLUE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "../client/session.h"
#include "../shared/identity.h"

#define OBJECT(pointer) ((PyObject *)(pointer))
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define MEMBER(type, field, code, flags) {#field, code, offsetof(type, field), flags, NULL}

#define ARRAY_HEADER "ipcrt.array" /* an array's dtype and shape, which `headers` leaves out */

#define LARGEST_SHARED_ARENA (256 << 20) /* a larger one is unmapped as soon as it has served */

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
    struct ipcrt_session core;
    Mapping *lanes, *alive;
    PyObject *routes, *feeds, *mappings, *tickets; /* dicts */
    PyObject *finished;               /* a list of the `waiter`s of tickets that have news */
    PyObject *last_route, *last_feed; /* spare most calls a look-up */
    PyObject *replies;                /* the Feed of replies, once there has been a request */
    PyObject *endpoint;               /* a weak reference */
    PyObject *reply_later;            /* if set, what stands in for Message.reply */
    long late_replies;
    int64_t clock_offset_ns;
    uint32_t control_seen, asking;
    long unacked, unacked_mark;
    char closing;                  /* no more sends: the last flush must cover them all */
    uint32_t sleepers;             /* threads that may be polling the bell */
    long settled;                  /* acks and nacks so far */
    char may_wait;                 /* as its endpoint */
    unsigned long stagings;        /* times that a transaction has begun to stage */
    struct ipcrt_record *releases; /* that found no room in FIFOOut */
    size_t release_count;
} Session;

typedef struct {
    PyObject_HEAD
    struct ipcrt_outlet outlet;
    PyObject *key;          /* in the session's `routes` */
    PyObject *arena;        /* a Mapping or None */
    PyObject *reply_prefix; /* bytes: what the address of a reply to its requests starts with */
    char persistent, may_persist;
    char replicated; /* it leads to a broker */
    char retired;    /* its slot may be about to mean another route */
    uint32_t asking;
    long medium_sends;
} Route;

typedef struct {
    PyObject_HEAD
    unsigned long long serial;
    unsigned detail;
    unsigned short status, outcome;
    char placed, wants_receipt, at_risk, asking;
    Route *route;
    PyObject *waiter, *reply;
    PyObject *acks; /* of a commit: a tuple of the messages that it settles */
} Ticket;

/* Part of a mapping, lent to this app for reading, or set aside by it for writing. */
typedef struct {
    PyObject_HEAD
    Mapping *mapping;
    uint8_t *bytes;
    size_t size;
    Session *session; /* set while the loan must be given back */
    uint32_t loan;
    unsigned long forks;
    size_t whole_pages; /* bytes, from `bytes` on, that share no page with another body; or 0 */
    void *parked;       /* where those pages are, while private ones take their place */
    bool must_copy;     /* the app can still write it, so it cannot be sent in place */
} Lease;

/* The arguments of a send. Whoever holds it owns a reference to each object. */
struct draft {
    PyObject *to, *type, *confirm, *confirm_to, *key, *timeout;
    PyObject *body, *headers, *correlation;
    PyObject *ticket;
    Py_buffer view; /* `obj` is NULL for bytes and str */
    const char *correlation_bytes;
    struct ipcrt_shape shape;
    uint64_t expires_ns;
    int persistent; /* -1: the queue's default */
    unsigned char priority, flags, purpose;
    bool lives_until_deadline; /* a request with no ttl of its own */
    bool bare;                 /* it has only `to`, a plain body and perhaps a ticket */
    char published;            /* its record has been written */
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
    PyObject *decoded; /* on first use: see enum origin_field */
    bool is_request;
} Origin;

typedef struct {
    PyObject_HEAD
    struct ipcrt_inlet inlet;
    unsigned short slot, generation;
    unsigned demand, users;
    long long in_hand; /* messages taken, less the tasks that a JoinableQueue has finished */
    char retired;
    PyObject *key; /* in the session's `feeds` */
    Mapping *lanes;
    PyObject *missing; /* names an offer whose payload must be fetched */
    PyObject *fetched; /* such a name, and a Mapping of that payload */
    Origin *contexts[IPCRT_CONTEXTS];
} Feed;

enum origin_field {
    SENDER_FIELD,
    TO_FIELD,
    TYPE_FIELD,
    PATH_FIELD,
    TOPIC_FIELD,
    PREFIX_FIELD,
    REPLY_TO_FIELD
};

/* SETTLING: its ack or nack is waiting for room in FIFOOut. */
enum settlement { FINAL, UNSETTLED, SETTLED, BROWSED, SETTLING };

typedef struct {
    PyObject_HEAD
    PyObject *body; /* bytes; in a LentMessage, a Lease until bytes are asked for */
    PyObject *tail; /* the rest of the payload as bytes, or NULL */
    PyObject *headers;
    Origin *origin;
    Session *session;
    PyObject *owner; /* the Endpoint, kept open by a message that needs an ack or a reply */
    struct ipcrt_shape shape;
    unsigned long long serial;
    uint64_t created_ns, expires_ns;
    unsigned handle;
    unsigned short deliveries;
    unsigned char priority, outcome, flags, settlement;
} Message;

typedef struct {
    PyObject_HEAD
    PyObject *connection;
    PyObject *receipt_type; /* a subclass of Receipt */
    char may_wait; /* if not, what Python returns for a call that has to wait is passed on */
} Endpoint;

extern struct glue {
    PyTypeObject *Guard, *Mapping, *Session, *Route, *Ticket, *Lease, *Draft, *Origin, *Feed,
        *Message, *LentMessage, *Endpoint, *Loan, *Receipt, *Receiver, *Demand;
    /* from Python, through `configure` */
    PyObject *encode_body, *encode_headers, *decode_headers, *decode_origin, *TooLarge;
    unsigned long forks;
} glue;

static inline void object_free(void *object) {
    PyTypeObject *type = Py_TYPE(OBJECT(object));
    type->tp_free(object);
    Py_DECREF(type);
}

static inline bool is_given(PyObject *argument) { return argument && argument != Py_None; }

static inline PyObject *or_none(PyObject *value) { return value ? value : Py_None; }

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

/* memory.c */
Lease *lease_new(Mapping *mapping, uint8_t *bytes, size_t size);
bool lease_make_private(Lease *lease);

/* session.c */
Ticket *ticket_new(Session *session, uint64_t serial);
void session_pass_on_news(Session *session, Ticket *ticket, PyObject *key);
bool session_pump(Session *session); /* returns whether Python must look at the session */
bool session_wait(Session *session, uint32_t seen, double deadline);
void session_release(Session *session, uint32_t loan, bool pin);

/* replies.c: returns whether Python must fetch one */
bool session_take_replies(Session *session);

/* draft.c */
bool draft_init(struct draft *draft, enum purpose purpose, PyObject *const *args, Py_ssize_t count,
                PyObject *keywords);
PyObject *draft_variant(const struct draft *draft); /* the third part of its route's key */
void draft_deinit(struct draft *draft);
PyObject *draft_box(struct draft *draft);
bool body_borrow(PyObject *body, struct draft *draft);

/* put.c: 0, an obstacle, or -1 with an exception. It may set the draft's ticket. */
int session_put(Session *session, Route *route, struct draft *draft, bool staged);
PyObject *session_put_run(Session *session, PyObject *args);
void payload_write(uint8_t *to, const struct draft *draft);
PyObject *route_key(const struct draft *draft);
bool arena_is_current(const Session *session, const Route *route);

/* endpoint.c */
void *look_up(PyObject *dict, PyObject *key, PyObject **last);
bool key_is(PyObject *key, PyObject *first, PyObject *second, PyObject *third);

/* settle.c */
void message_set_settlement(Message *message, enum settlement settlement);
bool message_post_settlement(Message *message, uint8_t kind, uint8_t flags, const void *payload,
                             size_t size);
PyObject *session_commit(Session *session, PyObject *args);
void ticket_unsettle(Ticket *ticket);

/* receipt.c */
PyObject *receipt_new(PyTypeObject *type, PyObject *connection, PyObject *ticket, PyObject *to);

/* send.c */
Route *route_for(Session *session, const struct draft *draft);
PyObject *endpoint_send_draft(Endpoint *endpoint, struct draft *draft); /* takes the draft over */
PyObject *message_reply_now(Message *request, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords);
PyObject *message_reply(Message *request, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords);

/* take.c: a Message, or a list with `most` > 0; None; or NULL with an exception */
PyObject *feed_take(Session *session, Feed *feed, Py_ssize_t most, Endpoint *owner);
PyObject *feed_has_offer(Session *session, Feed *feed);
void feed_add_demand(Session *session, Feed *feed, long change);

/* message.c */
Origin *origin_new(const void *bytes, size_t size);
PyObject *message_origin_field(Message *message, void *field);
Message *message_new(Session *session, const struct ipcrt_offer *offer, Origin *origin,
                     const uint8_t *payload, Mapping *lender);

#endif
