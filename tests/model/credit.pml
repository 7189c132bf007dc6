/* Credit and its recall (csrc/dispatcher/app/credit.c).
 *
 * The app sends on one route. A rival sender, which never holds credit, and the consumer are steps
 * of the dispatcher. Waiting is exact here; wake.pml shows that sleeping loses nothing. */

#define SIZE 2
#define MESSAGES 3
#define GRANTS 3 /* places granted in all, which bounds the recalls and so the retries */
#define RECORDS (MESSAGES + GRANTS)

#define EPOCH 0
#define PLACES 1
#define HEAD 2
#define STATUS 3
#define WORDS 4

#define OK(record) (2 * (record) + 1)
#define RETRY(record) (2 * (record) + 2)
#define ASK 255 /* in place of an epoch */
#define NONE 255

#define MUTANTS(X)                     \
    X(places_read_before_epoch)        \
    X(no_fence_after_publishing)       \
    X(no_reread_of_epoch)              \
    X(no_resend)                       \
    X(no_hang_up)                      \
    X(no_recall)                       \
    X(places_not_zeroed)               \
    X(places_zeroed_after_epoch)       \
    X(epoch_not_raised)                \
    X(no_fence_in_recall)              \
    X(no_drain_in_recall)              \
    X(release_before_drain)            \
    X(no_status_in_recall)            \
    X(status_only_if_drained)         \
    X(old_status_hides_new)           \
    X(stale_record_admitted)           \
    X(no_status_for_stale_record)     \
    X(no_drain_after_death)

#include "machine.pml"

/* The lane. A record is written before the head that publishes it, and never changes. */
byte message_of[RECORDS], stamp_of[RECORDS];

byte returned; /* sends that have returned */
bool app_finished;

byte epoch, granted, reserved, depth, tail, admitted;
byte last_credited = NONE, asking = NONE;
bool rival_waits, lane_closed;

inline read_grant() {
    if
    :: places_read_before_epoch -> places = load(APP, PLACES); stamp = load(APP, EPOCH)
    :: else -> stamp = load(APP, EPOCH); places = load(APP, PLACES)
    fi;
    d_step {
        used = (stamp == known_epoch -> used : 0);
        known_epoch = stamp;
        if :: used < places -> used++ :: else -> stamp = ASK fi;
        places = 0
    }
}

inline await_status() {
    if
    :: load(APP, STATUS) == OK(record) -> returned++
    :: load(APP, STATUS) == RETRY(record) -> returned = returned + no_resend
    :: hung_up(DISPATCHER) && !no_hang_up -> break
    fi
}

proctype app() {
    byte record, stamp, places, known_epoch, used;
    {
        do
        :: returned < MESSAGES ->
            read_grant();
            d_step { message_of[record] = returned; stamp_of[record] = stamp }
            store(APP, HEAD, record + 1);
            omit_if(no_fence_after_publishing, fence(APP));
            if
            :: stamp != ASK && (no_reread_of_epoch || load(APP, EPOCH) == stamp) -> returned++
            :: else -> await_status()
            fi;
            d_step { record++; stamp = 0 }
        :: else -> break
        od;
        app_finished = true
    } unless {
        d_step { halted[APP] -> record = 0; stamp = 0; places = 0; known_epoch = 0; used = 0 }
    }
}

#define room (depth + reserved < SIZE)
#define anyone_waits (rival_waits || asking != NONE)

inline enqueue() {
    depth++;
    assert(depth <= SIZE)
}

/* Each message is admitted once, and in order. */
inline admit(record) {
    assert(message_of[record] == admitted);
    admitted++;
    enqueue()
}

inline admit_rival() { d_step { rival_waits = false; enqueue() } }

/* The app waits only on its newest record, so one word serves, if it never goes backward. */
inline post(status) {
    omit_if(status < load(DISPATCHER, STATUS) && !old_status_hides_new,
            store(DISPATCHER, STATUS, status))
}

inline consume_record() {
    message_of[tail] = (tail == asking -> message_of[tail] : 0);
    stamp_of[tail] = 0;
    tail++
}

inline read_record(honoured_epoch) {
    if
    :: stamp_of[tail] == ASK -> d_step { asking = tail; consume_record() }
    :: stamp_of[tail] == honoured_epoch || stamp_of[tail] != ASK && stale_record_admitted ->
        d_step {
            admit(tail);
            assert(reserved > 0 || release_before_drain);
            reserved = (reserved -> reserved - 1 : 0);
            last_credited = tail;
            consume_record()
        }
    :: else ->
        omit_if(no_status_for_stale_record, post(RETRY(tail)));
        d_step { consume_record() }
    fi
}

inline drain(honoured_epoch) {
    head = load(DISPATCHER, HEAD);
    do
    :: tail < head -> read_record(honoured_epoch)
    :: else -> break
    od;
    head = 0
}

inline withdraw_grant() {
    omit_if(places_not_zeroed || places_zeroed_after_epoch, store(DISPATCHER, PLACES, 0));
    omit_if(epoch_not_raised, store(DISPATCHER, EPOCH, epoch + 1));
    omit_if(!places_zeroed_after_epoch, store(DISPATCHER, PLACES, 0));
    omit_if(no_fence_in_recall, fence(DISPATCHER))
}

inline recall() {
    withdraw_grant();
    if
    :: release_before_drain -> reserved = 0; omit_if(!(rival_waits && room), admit_rival())
    :: status_only_if_drained -> last_credited = NONE
    :: else
    fi;
    omit_if(no_drain_in_recall, drain(epoch));
    omit_if(no_status_in_recall || last_credited == NONE, post(OK(last_credited)));
    d_step { epoch = epoch + !epoch_not_raised; granted = 0; reserved = 0; last_credited = NONE }
}

proctype dispatcher() {
    byte head, grants;
    bool quiet; /* no more of the steps that nobody can rely on */
    {
        do
        :: !lane_closed && load(DISPATCHER, HEAD) > tail -> read_record(epoch)
        :: asking != NONE && room ->
            d_step { admit(asking) }
            post(OK(asking));
            d_step { message_of[asking] = 0; asking = NONE }
        :: rival_waits && room -> admit_rival()
        /* A recall comes when someone needs the places, and at any time for a reload. */
        :: granted && !no_recall && (anyone_waits && !room || !quiet) -> recall()
        :: hung_up(APP) && !lane_closed ->
            omit_if(no_drain_after_death, drain(epoch));
            d_step { lane_closed = true; asking = NONE; granted = 0; reserved = 0 }
        :: !quiet && !lane_closed && !anyone_waits && room && grants < GRANTS ->
            d_step { grants++; granted++; reserved++ }
            store(DISPATCHER, PLACES, granted)
        :: d_step { !quiet && !rival_waits -> rival_waits = true }
        :: d_step { !quiet && depth -> depth-- }
        :: d_step { !quiet -> quiet = true; grants = 0 }
        od
    } unless {
        d_step {
            halted[DISPATCHER] -> head = 0; grants = 0; quiet = false;
            epoch = 0; granted = 0; reserved = 0; depth = 0; tail = 0; admitted = 0;
            last_credited = NONE; asking = NONE; rival_waits = false
        }
    }
}

/* Once nothing can move, only a full queue or a stopped dispatcher may hold anyone up. */
proctype judge() {
    timeout;
    assert(halted[DISPATCHER] || admitted >= returned);
    assert(halted[DISPATCHER] || !anyone_waits || depth == SIZE);
    assert(halted[APP] || app_finished || stopped(DISPATCHER) ||
           !dead[DISPATCHER] && asking != NONE)
}
