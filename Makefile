PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_SOURCES := $(shell find csrc -name '*.[ch]')
C_TESTS := $(shell find tests bench -name '*.[ch]')
# Tests start thousands of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build demo test test-brokers test-stomp lint format bench test-links test-kills soak test-limits fuzz test-install test-c model clean

build: $(VENV)/.built

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installing compiles the extension too, so it is one or the other.
$(VENV)/.built: pyproject.toml setup.py $(wildcard csrc/*.py) $(C_SOURCES) | $(BIN)/python
	$(if $(filter pyproject.toml,$?), \
	    $(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]', \
	    $(BIN)/python setup.py --quiet build_ext --inplace --force)
	touch $@

# One at a time, so that a peer with no build for this machine leaves the others in the race.
$(VENV)/.peers: pyproject.toml | $(BIN)/python
	for peer in $$($(BIN)/python -c 'import tomllib; \
	    print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["bench"])'); \
	do $(BIN)/pip install --quiet --disable-pip-version-check "$$peer" || echo "going on without $$peer"; done
	touch $@

demo: build
	$(BIN)/ipcrt demo

test: build
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES) $(C_TESTS)
	$(BIN)/python tests/project/c_layers.py

format: build
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_SOURCES) $(C_TESTS)

bench: build $(VENV)/.peers
	$(BIN)/python -m bench $(ARGS)

# `make test` has the same test, with a few faults. DISTANT=1 needs root, iproute2 and /dev/net/tun.
test-links: build
	IPCRT_TEST_FAULTS=100 IPCRT_TEST_DISTANT=$(DISTANT) $(BIN)/pytest tests/daemon/links/test_cuts_and_kills.py $(ARGS)

# `make test` has the same tests, with a fifth of the kills.
test-kills: build
	IPCRT_TEST_KILLS=1000 $(BIN)/pytest tests/daemon/dispatcher/apps/test_kills.py $(ARGS)

soak: build
	IPCRT_TEST_SEED=$(or $(SEED),1) IPCRT_SOAK_SECONDS=$(or $(DURATION),30) $(BIN)/pytest --capture=tee-sys tests/soak $(ARGS)

# Starts and stops a RabbitMQ cluster of its own, so it needs the rabbitmq-server package.
test-brokers: build
	$(BIN)/pytest tests/daemon/gateways/rabbitmq $(ARGS)

# Needs Ruby with the stomp gem: Debian's ruby-stomp.
test-stomp: build
	IPCRT_TEST_RUBY=1 $(BIN)/pytest tests/daemon/gateways/stomp/test_ruby.py $(ARGS)

test-limits: build
	$(BIN)/pytest --numprocesses 2 -m heavy tests/limits $(ARGS)

# Needs clang and its sanitizers' runtime. DURATION is the seconds for each fuzzer.
fuzz: build
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	$(MAKE) -C tests/fuzz PYTHON=$(abspath $(BIN))/python $(ONLY)

test-install: build
	tests/install/check $(BIN)/python

test-c:
	$(MAKE) -C tests/csrc

model:
	$(MAKE) -C tests/model

clean:
	rm -rf $(VENV) .venv-3.* build dist *.egg-info ipcrt/_core.*
