# Each fuzzer runs for DURATION seconds, and keeps its corpus and findings in build/fuzz. With no
# DURATION it makes a fixed number of runs from a fixed seed and an empty corpus.
ROOT := ../..
OUT := $(ROOT)/build/fuzz
PYTHON ?= $(ROOT)/.venv/bin/python
CC := clang
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
CFLAGS := -std=c11 -D_GNU_SOURCE -g -O1 -Wall -Werror -pthread -I$(ROOT)/csrc -I../csrc -MMD -MP
SHARED := $(patsubst %,$(OUT)/%.o,dispatcher client rig fakes scene)
IN_C := lanes intake store
IN_PYTHON := control link_frames stomp
vpath %.c $(ROOT)/csrc ../csrc

RUNS := 3000
control: RUNS := 1000
stomp: RUNS := 20000
# Compared values include addresses, which differ from run to run.
EFFORT = $(if $(DURATION),-max_total_time=$(DURATION) $(OUT)/corpus/$@,-seed=1 -use_cmp=0 -runs=$(RUNS))
OPTIONS = -max_len=1024 -len_control=20 -timeout=60 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix=$(OUT)/$@- $(EFFORT) $(ARGS)

.PHONY: all $(IN_C) $(IN_PYTHON)
.SECONDARY:
all: $(IN_C) $(IN_PYTHON)

$(IN_C): %: $(OUT)/% | $(OUT)/corpus/%
	$(if $(wildcard findings/$@-*),$< $(wildcard findings/$@-*))
	$< $(OPTIONS)

# atheris ends its process without unwinding, so its files are removed here.
$(IN_PYTHON): %: | $(OUT)/corpus/%
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && \
	TMPDIR=$$scratch PYTHONHASHSEED=0 PYTHONPATH=.. $(PYTHON) -m fuzz.$@ $(OPTIONS)

$(IN_C:%=$(OUT)/%): %: %.o $(SHARED)
	$(CC) $(SANITIZE) -fsanitize=fuzzer -Wl,--wrap=sem_post $^ -o $@

# libFuzzer needs the real clock, so the linker cannot be the one to swap it.
$(OUT)/dispatcher.o $(OUT)/client.o: CFLAGS += -Dclock_gettime=__wrap_clock_gettime
$(OUT)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link -c $< -o $@

$(OUT)/corpus/%:
	mkdir -p $@

-include $(wildcard $(OUT)/*.d)
