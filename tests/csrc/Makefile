# The C core's tests, with no Python. `make SEED=7 RUNS=1` replays one run of the random driver.
ROOT := ../..
OUT := $(ROOT)/build/tests-c
CC := gcc
SEED ?= 1
RUNS ?= 100
CFLAGS := -std=c11 -D_GNU_SOURCE -g -O1 -Wall -Wextra -Werror -pthread -I$(ROOT)/csrc -MMD -MP
ASAN := -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN := -fsanitize=thread
SHARED := dispatcher client rig
SERIAL := $(SHARED) serial fakes units cases ledger player operator invariants
MAKEFLAGS += --jobs=2
vpath %.c $(ROOT)/csrc

.PHONY: test serial threads
test: serial threads

serial: $(OUT)/asan/serial
	$< $(SEED) $(RUNS)

threads: $(OUT)/tsan/threads
	TSAN_OPTIONS=halt_on_error=1 $<

$(OUT)/asan/serial: $(SERIAL:%=$(OUT)/asan/%.o)
	$(CC) $(ASAN) -pthread -Wl,--wrap=clock_gettime,--wrap=sem_post $^ -o $@

$(OUT)/tsan/threads: $(SHARED:%=$(OUT)/tsan/%.o) $(OUT)/tsan/threads.o
	$(CC) $(TSAN) -pthread $^ -o $@

$(OUT)/asan/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(ASAN) -c $< -o $@

$(OUT)/tsan/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(TSAN) -c $< -o $@

-include $(wildcard $(OUT)/*/*.d)
