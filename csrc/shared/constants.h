/* The numbers that C and Python share. cffi reads this file, so it holds only enumerations. */
#ifndef IPCRT_CONSTANTS_H
#define IPCRT_CONSTANTS_H

enum ipcrt_bound {
    IPCRT_PROTOCOL = 2,
    IPCRT_PRIORITIES = 10,
    IPCRT_MAX_NAME = 200,
    IPCRT_MAX_BODY = 1073741824,
    IPCRT_MAX_HEADERS = 65535,
    IPCRT_MAX_CORRELATION = 255,
    IPCRT_MAX_ORIGIN = 4000,
    IPCRT_MAX_SELECTOR = 32768,
    IPCRT_MAX_INLINE = 2048,         /* the largest payload that rides in FIFOOut */
    IPCRT_MAX_PENDING_SENDS = 16384, /* sends of one app that wait for a status */
    IPCRT_MAX_STAGED = 65536,        /* sends and acks in one transaction */
    IPCRT_MAX_UNACKED = 100000,
    IPCRT_MAX_UNANSWERED = 100000,
    IPCRT_MAX_BATCH = 65536,  /* messages in one recv_many */
    IPCRT_BATCH_ORIGINS = 16, /* in one frame on a link */
    IPCRT_BULK_BYTES = 32768, /* a frame this large is part of a stream, and worth an arena */
    IPCRT_KEY_BYTES = 16,
    IPCRT_TRACERS = 8,
    IPCRT_ROUTES = 4096,
    IPCRT_ARENAS = 256,
    IPCRT_ARENA_PAGES = 256,
    IPCRT_FEEDS = 4096,
    IPCRT_WIDE_FEEDS = 8,
    IPCRT_OUT_BYTES = 1048576,
    IPCRT_WIDE_BYTES = 1048576,
    IPCRT_NARROW_BYTES = 16384,
};

enum ipcrt_record_kind {
    IPCRT_PADDING = 1,
    /* in FIFOOut */
    IPCRT_SEND,
    IPCRT_CANCEL,  /* payload: the serial of a send */
    IPCRT_COMMIT,  /* of the staged records */
    IPCRT_UNSTAGE, /* forgets the staged records */
    IPCRT_FLUSH,
    IPCRT_SELECT,      /* argument: feed and generation; payload: a selector */
    IPCRT_WANT,        /* argument: feed */
    IPCRT_ACK,         /* argument: handle */
    IPCRT_NACK,        /* argument: handle; payload: the delay, if one was given */
    IPCRT_RELEASE,     /* argument: lease */
    IPCRT_FINISH,      /* argument: the feed that the task came from */
    IPCRT_DEAD_LETTER, /* argument: the handle of a message that is too large for its broker */
    /* in FIFOIn */
    IPCRT_CONTEXT, /* argument: slot and size; payload: an origin */
    IPCRT_OFFER,
};

enum ipcrt_record_flag {
    /* of a send, an offer and an entry */
    IPCRT_PERSISTENT = 1,
    /* of a send and an entry */
    IPCRT_CONFIRM_ARRIVED = 2,
    IPCRT_CONFIRM_CONSUMED = 4,
    IPCRT_CONFIRM_BY_MESSAGE = 8,
    /* of a send; IPCRT_STAGED of an ack and IPCRT_IN_ARENA of an offer too */
    IPCRT_CREDITED = 16,
    IPCRT_STAGED = 32,
    IPCRT_KEYED = 64,
    IPCRT_IN_ARENA = 128,
    /* of an offer */
    IPCRT_REPLICATED = 2,
    IPCRT_REDELIVERED = 4, /* a consumer may have seen it, whatever `deliveries` says */
    IPCRT_SUSPECT = 8,     /* a consumer died holding it; of a nack too, for a gateway's client */
    IPCRT_NEEDS_ACK = 16,
    IPCRT_LEASED = 32,
    IPCRT_ELSEWHERE = 64, /* the payload must be fetched */
    /* of a nack: a gateway took it ahead of need, so it returns at once and is not counted */
    IPCRT_UNUSED = 1,
    /* of a want */
    IPCRT_LAST_CALL = 1,
    /* of a release: a forked child may still be reading the body */
    IPCRT_PIN = 1,
};

enum ipcrt_send_status {
    IPCRT_PENDING,
    IPCRT_DONE,
    IPCRT_PLACED, /* admitted; IPCRT_DONE follows once it is on disk */
    IPCRT_AGAIN,
    IPCRT_ROUTE_CLOSED,
    IPCRT_REJECTED,
    IPCRT_WITHDRAWN,
    IPCRT_NEVER_FITS,
    IPCRT_OVER_QUOTA,
    IPCRT_NOT_STORED,
    IPCRT_UNKNOWN,
    IPCRT_EMPTY,
};

/* What became of a message. The store keeps these numbers. */
enum ipcrt_outcome {
    IPCRT_CONFIRMED = 1,
    IPCRT_EXPIRED,
    IPCRT_RECEIVER_GONE,
    IPCRT_NO_SUCH_QUEUE,
    IPCRT_DENIED,
    IPCRT_TOO_MANY_DELIVERIES,
    IPCRT_EVICTED,
    IPCRT_DELETED,
    IPCRT_TOO_LARGE,
    IPCRT_NO_ROUTE,
    IPCRT_UNREACHABLE,
    IPCRT_CORRUPT,
    IPCRT_UNTRACEABLE, /* only in a receipt: another system had it, and no answer will come */
    IPCRT_REPEATED,    /* only in a receipt: it had the key of a message that went before */
};

/* What a queue is for. dispatcher/kinds.c has the table of how each kind behaves. */
enum ipcrt_queue_kind {
    IPCRT_OWN_QUEUE,          /* lasts as long as its app's connection */
    IPCRT_STANDING_QUEUE,     /* declared, and kept in the store */
    IPCRT_DEAD_QUEUE,         /* the dead letters */
    IPCRT_TEMPORARY_QUEUE,    /* behind an ipcrt.Queue */
    IPCRT_REPLIES_QUEUE,      /* the replies to one connection's requests */
    IPCRT_LATE_QUEUE,         /* replies whose asker has gone */
    IPCRT_TRANSMISSION_QUEUE, /* messages for another system */
    IPCRT_RECEIPTS_QUEUE,     /* answers that are to go back to other systems */
    IPCRT_INBOUND_QUEUE,      /* frames from the bridge manager */
    IPCRT_TO_LINK_QUEUE,      /* frames for one link */
    IPCRT_OUTGOING_QUEUE,     /* messages for a broker */
    IPCRT_REPLICATED_QUEUE,   /* copies of a broker's messages */
};

/* An origin is an id prefix of 8 bytes and then these texts, each ended by a NUL. The store and the
 * wire keep this order, so a new field goes last. ipcrt/_protocol/origin.py describes each. */
enum ipcrt_origin_field {
    IPCRT_SENDER_FIELD,
    IPCRT_TYPE_FIELD,
    IPCRT_TO_FIELD,
    IPCRT_CONFIRM_TO_FIELD,
    IPCRT_TOPIC_FIELD,
    IPCRT_PATH_FIELD,
    IPCRT_EPOCH_FIELD,
    IPCRT_RELAY_FIELD,
    IPCRT_REPLY_TO_FIELD,
};

/* How a body is to be decoded. The store keeps these numbers. */
enum ipcrt_content { IPCRT_BYTES, IPCRT_TEXT, IPCRT_VALUE, IPCRT_ARRAY };

/* Limits are numbered: these two, then those of the `limits` setting. */
enum ipcrt_limit_number { IPCRT_BYTES_LIMIT, IPCRT_SIZE_LIMIT, IPCRT_NO_LIMIT = 65535 };

enum ipcrt_selector_flag { IPCRT_BY_ID = 1, IPCRT_BY_CORRELATION = 2 };

#endif
