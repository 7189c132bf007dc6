/* Offers and their recall (csrc/dispatcher/app/feed.c).
 *
 * The dispatcher offers the front of a queue to the app, and may recall the offers to make them
 * again or to serve a rival consumer. A record is two words, so that a torn copy shows. */

#define MESSAGES 3
#define SLOTS 2
#define RECALLS 2 /* from a running app */

#define HEAD 0
#define CURSOR 1
#define HALF(position, half) (2 + 2 * ((position) % SLOTS) + (half))
#define WORDS (2 + 2 * SLOTS)

#define MUTANTS(X)                     \
    X(head_read_before_cursor)         \
    X(copy_after_take)                 \
    X(take_without_compare)            \
    X(copy_kept_after_failure)         \
    X(head_published_before_record)    \
    X(overwrite_before_take)           \
    X(recall_without_compare)          \
    X(recall_by_lowering_head)         \
    X(no_retry_of_recall)              \
    X(no_accounting_in_recall)         \
    X(no_recall_from_stopped_app)      \
    X(no_recall_after_death)

#include "machine.pml"

/* Messages are numbered from 1, so that an unwritten slot holds none. */
byte last_taken;

byte front = 1;    /* the first message that the dispatcher believes is still in the queue */
byte head, cursor; /* its own head, and the cursor as it last saw it */

#define outstanding (head - cursor)

/* Each message is taken once, and in order, whoever takes it. */
inline take(message) {
    assert(message == last_taken + 1);
    last_taken++
}

inline copy() {
    first = load(APP, HALF(position, 0));
    second = load(APP, HALF(position, 1))
}

inline use_copy() {
    assert(first == second);
    take(first)
}

inline forget() { position = 0; limit = 0; first = 0; second = 0 }

proctype app() {
    byte position, limit, first, second;
    {
        do
        :: load(APP, CURSOR) != load(APP, HEAD) ->
            if
            :: head_read_before_cursor -> limit = load(APP, HEAD); position = load(APP, CURSOR)
            :: else -> position = load(APP, CURSOR); limit = load(APP, HEAD)
            fi;
            if
            :: position != limit ->
                if :: copy_after_take :: else -> copy() fi;
                if
                :: d_step {
                    memory[CURSOR] == position || take_without_compare;
                    memory[CURSOR] = position + 1;
                    if :: copy_after_take -> take(last_taken + 1); limit = last_taken
                       :: else -> use_copy() fi
                }
                    if
                    :: copy_after_take -> copy(); assert(first == limit && second == limit)
                    :: else
                    fi
                :: memory[CURSOR] != position && !take_without_compare ->
                    omit_if(!copy_kept_after_failure, use_copy())
                fi
            :: else
            fi;
            d_step { forget() }
        od
    } unless { d_step { halted[APP] -> forget() } }
}

inline offer() {
    omit_if(!head_published_before_record, store(DISPATCHER, HEAD, head + 1));
    store(DISPATCHER, HALF(head, 0), front + outstanding);
    store(DISPATCHER, HALF(head, 1), front + outstanding);
    store(DISPATCHER, HEAD, head + 1);
    head++
}

/* What the dispatcher lets go of must really have been taken, or it is lost. */
inline account() {
    assert(memory[CURSOR] >= cursor && memory[CURSOR] <= head);
    front = front + memory[CURSOR] - cursor;
    cursor = memory[CURSOR];
    assert(front <= last_taken + 1)
}

inline recall() {
    fence(DISPATCHER);
    do
    :: d_step {
        !recall_by_lowering_head && (memory[CURSOR] == cursor || recall_without_compare);
        memory[CURSOR] = head;
        cursor = head
    }
        break
    :: d_step {
        memory[CURSOR] != cursor && !recall_without_compare;
        if :: no_accounting_in_recall -> cursor = memory[CURSOR] :: else -> account() fi
    }
        if :: no_retry_of_recall -> cursor = head; break :: else fi
    :: recall_by_lowering_head && memory[CURSOR] == cursor ->
        head = cursor;
        store(DISPATCHER, HEAD, head);
        fence(DISPATCHER);
        break
    od;
    /* Nothing is both taken and recalled. */
    assert(front == last_taken + 1)
}

#define may_offer \
    (front + outstanding <= MESSAGES && (outstanding < SLOTS || overwrite_before_take))

proctype dispatcher() {
    byte recalls;
    bool written_off; /* the app is dead, or has sat on its offers while the rival was idle */
    {
        do
        :: !written_off && may_offer -> offer()
        :: d_step { !written_off && memory[CURSOR] != cursor -> account() }
        :: !written_off && outstanding && recalls < RECALLS && !halted[APP] -> recalls++; recall()
        :: !written_off && hung_up(APP) ->
            omit_if(no_recall_after_death, recall());
            written_off = true
        :: !written_off && stopped(APP) && !no_recall_from_stopped_app ->
            recall();
            written_off = true
        :: d_step { !outstanding && front <= MESSAGES -> take(front); front++ }
        od
    } unless { halted[DISPATCHER] }
}

/* Whatever became of the app, every message reaches it or the rival. */
proctype judge() {
    timeout;
    assert(halted[DISPATCHER] || last_taken == MESSAGES)
}
