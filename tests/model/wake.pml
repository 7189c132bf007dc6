/* Sleep and wake (csrc/shared/wait.h), in both directions.
 *
 * The app sends some messages and waits for their echoes. The dispatcher offers one echo at a
 * time, so it must hear of takes as well as of sends. Nobody may sleep through work or through the
 * other's death, and the bell may neither ring nor wake more often than a party goes to sleep. */

#define MESSAGES 2
#define MAX_RINGS 2 /* one for a flag in memory, and one for a flag still in the buffer */

#define ASLEEP(party) (party)
#define OUT_HEAD 2
#define IN_HEAD 3
#define CURSOR 4
#define SIGNAL 5
#define WORDS 6

#define MUTANTS(X)                     \
    X(no_flag)                         \
    X(no_fence_before_app_sleeps)      \
    X(no_fence_before_parking)         \
    X(no_fence_before_app_rings)       \
    X(no_fence_before_ringing_app)     \
    X(no_signal)                       \
    X(signal_raised_before_work)       \
    X(signal_read_after_work)          \
    X(no_reread_of_signal)             \
    X(no_reread_of_head)               \
    X(no_reread_of_cursor)             \
    X(no_ring_after_take)              \
    X(no_exchange)                     \
    X(no_drain)                        \
    X(drain_before_sleep)              \
    X(no_hang_up)

#include "machine.pml"

bool bell[2];    /* a party's socket has bytes */
byte sleeps[2];  /* announced sleeps for which nobody has rung; at most MAX_RINGS */
bool rung[2];    /* a byte has come since it last drained its socket */
bool finished[2];
byte sent, taken, offered; /* operations that are complete, ring included */
byte seen_head, seen_cursor;

inline ring(me, no_fence) {
    omit_if(no_fence, fence(me));
    if
    :: load(me, ASLEEP(other(me))) ->
        d_step {
            drained(me);
            was_asleep = memory[ASLEEP(other(me))];
            memory[ASLEEP(other(me))] = (no_exchange -> was_asleep : 0);
            assert(was_asleep <= sleeps[other(me)]);
            sleeps[other(me)] = sleeps[other(me)] - was_asleep
        }
        if
        :: was_asleep -> d_step { bell[other(me)] = true; rung[other(me)] = true; was_asleep = 0 }
        :: else
        fi
    :: else
    fi
}

inline announce_sleep(me, no_fence) {
    sleeps[me] = (sleeps[me] < MAX_RINGS -> sleeps[me] + 1 : MAX_RINGS);
    omit_if(no_flag, store(me, ASLEEP(me), 1));
    omit_if(no_fence, fence(me))
}

inline sleep(me) {
    omit_if(!drain_before_sleep, bell[me] = false);
    if
    :: bell[me] -> d_step { assert(rung[me]); rung[me] = false; bell[me] = no_drain }
    :: hung_up(other(me)) && !no_hang_up -> goto done
    fi
}

/* Clearing the flag only saves a needless ring, so the protocol must hold either way. */
inline awake(me) {
    if
    :: store(me, ASLEEP(me), 0)
    :: skip
    fi
}

proctype app() {
    byte signal, was_asleep;
    {
        do
        :: sent < MESSAGES ->
            store(APP, OUT_HEAD, sent + 1);
            ring(APP, no_fence_before_app_rings);
            sent++
        :: taken < sent ->
            signal = load(APP, SIGNAL);
            if
            :: load(APP, IN_HEAD) > taken ->
                d_step { drained(APP); memory[CURSOR]++ }
                omit_if(no_ring_after_take, ring(APP, false));
                taken++
            :: else ->
                omit_if(!signal_read_after_work, signal = load(APP, SIGNAL));
                announce_sleep(APP, no_fence_before_app_sleeps);
                if
                :: !no_reread_of_signal && load(APP, SIGNAL) != signal
                :: else -> sleep(APP)
                fi;
                awake(APP)
            fi;
            signal = 0
        :: taken == MESSAGES -> break
        od;
done:   finished[APP] = true
    } unless { d_step { halted[APP] -> signal = 0; was_asleep = 0 } }
}

inline offer() {
    if
    :: signal_raised_before_work ->
        store(DISPATCHER, SIGNAL, offered + 1);
        store(DISPATCHER, IN_HEAD, offered + 1)
    :: else ->
        store(DISPATCHER, IN_HEAD, offered + 1);
        omit_if(no_signal, store(DISPATCHER, SIGNAL, offered + 1))
    fi;
    ring(DISPATCHER, no_fence_before_ringing_app);
    offered++
}

proctype dispatcher() {
    byte was_asleep;
    {
        do
        :: seen_head = load(DISPATCHER, OUT_HEAD);
            seen_cursor = load(DISPATCHER, CURSOR);
            if
            :: offered < seen_head && offered == seen_cursor -> offer()
            :: else ->
                announce_sleep(DISPATCHER, no_fence_before_parking);
                if
                :: !no_reread_of_head && load(DISPATCHER, OUT_HEAD) != seen_head
                :: else ->
                    if
                    :: !no_reread_of_cursor && load(DISPATCHER, CURSOR) != seen_cursor
                    :: else -> sleep(DISPATCHER)
                    fi
                fi;
                awake(DISPATCHER)
            fi
        od;
done:   finished[DISPATCHER] = true
    } unless { halted[DISPATCHER] }
}

/* Once nothing can move, whoever still waits must have a reason. */
proctype judge() {
    timeout;
    assert(halted[APP] || finished[APP] || stopped(DISPATCHER) && taken >= offered);
    assert(halted[DISPATCHER] || finished[DISPATCHER] || seen_head >= sent && seen_cursor >= taken);
    assert(!dead[APP] || finished[DISPATCHER])
}
