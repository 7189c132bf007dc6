/* The machine that every model runs on: an app and the dispatcher, sharing memory.
 *
 * A store waits in its party's buffer and reaches memory later, in order. A party sees its own
 * stores at once. A fence, an exchange and a compare-and-swap wait for the buffer to empty.
 * Loads happen in program order. So the C code needs release stores and acquire loads wherever a
 * mutant that swaps two steps fails, and a full fence wherever a model has one.
 *
 * One party may halt at any step: stopped for ever, or dead. A pause is just another interleaving.
 *
 * Values that no longer matter are zeroed, which merges states and keeps the search short.
 *
 * A model defines WORDS, the size of its memory, and MUTANTS, its faults, before including this.
 * It supplies the processes app, dispatcher and judge. */

#define APP 0
#define DISPATCHER 1
#define other(party) (1 - (party))

byte memory[WORDS];
chan buffer[2] = [4] of { byte, byte };
byte buffered[2 * WORDS]; /* how many stores to a word are in a party's buffer */
byte newest[2 * WORDS];   /* the value of the last of them */

#define own(party, word) ((party) * WORDS + (word))
#define load(party, word) (buffered[own(party, word)] -> newest[own(party, word)] : memory[word])
#define drained(party) (len(buffer[party]) == 0)

inline store(party, word, value) {
    d_step {
        buffer[party] ! word, value;
        newest[own(party, word)] = value;
        buffered[own(party, word)]++
    }
}

inline fence(party) { drained(party) }

proctype write_back(byte party) {
    byte word, value;
    do
    :: d_step {
        buffer[party] ? word, value;
        memory[word] = value;
        buffered[own(party, word)]--;
        newest[own(party, word)] = (buffered[own(party, word)] -> newest[own(party, word)] : 0);
        word = 0;
        value = 0
    }
    od
}

bool halted[2], dead[2];

/* The kernel closes a dead party's socket only after its last store has landed. */
#define hung_up(party) (dead[party] && drained(party))
#define stopped(party) (halted[party] && !dead[party])

proctype outcome() {
    if
    :: halted[APP] = true
    :: halted[DISPATCHER] = true
    :: d_step { halted[APP] = true; dead[APP] = true }
    :: d_step { halted[DISPATCHER] = true; dead[DISPATCHER] = true }
    :: skip
    fi
}

/* The environment names the mutant, so that one compiled verifier serves for them all. */
#define DECLARE(name) bool name;
#define CHOOSE(name) c_code { now.name = !strcmp(getenv("MUTANT"), #name); };
MUTANTS(DECLARE)

/* A single step that a mutant leaves out. */
#define omit_if(mutant, step) atomic { if :: mutant :: else -> step fi }

init {
    atomic {
        MUTANTS(CHOOSE)
        run write_back(APP);
        run write_back(DISPATCHER);
        run app();
        run dispatcher();
        run outcome();
        run judge()
    }
}
