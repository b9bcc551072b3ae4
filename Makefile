# With COMPILED=1, a target uses a compiled copy of Nacre in place of the source.
COMPILED ?= $(if $(filter bench,$(MAKECMDGOALS)),1,0)
BIN := $(if $(filter 1,$(COMPILED)),.compiled,.venv)/bin
PYTEST := $(BIN)/python -m pytest

.PHONY: help setup test test-gateway test-agents test-console test-engines test-cluster lint format demo fuzz soak bench constraints

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

setup: ## Install the system tools, then Nacre and its pinned dependencies into .venv
	scripts/system-tools
	scripts/venv
	scripts/nginx
	scripts/postgres
	scripts/oidc
	scripts/typescript

test: $(BIN)/nacre ## Run the tests; ARGS goes to pytest
	$(PYTEST) -n 2 $(addprefix --ignore tests/,agents cluster console engines gateway) $(ARGS)

test-gateway: $(BIN)/nacre ## Test the gateway's services and commands
	$(PYTEST) -n 2 tests/gateway $(ARGS)

test-console: $(BIN)/nacre ## Drive the web console in headless Chromium
	$(PYTEST) -n 2 tests/console $(ARGS)

test-engines: $(BIN)/nacre ## As root: install Docker, Podman and QEMU, and test the drivers on them
	scripts/engines
	$(PYTEST) tests/engines $(ARGS)

test-cluster: $(BIN)/nacre ## As root: start Kubernetes, and test its driver and the Helm chart
	scripts/cluster
	$(PYTEST) tests/cluster $(ARGS)

test-agents: $(BIN)/nacre ## Install the pinned coding agents into .agents, and run them in the lab
	scripts/agents
	$(PYTEST) tests/agents $(ARGS)

lint: $(BIN)/nacre ## Check style, types and which package imports which
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(BIN)/nacre ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

demo: $(BIN)/nacre ## Show a sandbox at work, offline
	@$(BIN)/python -m examples.demo

fuzz: $(BIN)/nacre ## Run the fuzzers 25 times as long, with a new seed; SEED=N repeats a run
	NACRE_FUZZ=$(or $(SEED),$(shell date +%s)) $(PYTEST) -n 2 --timeout 0 tests/fuzz $(ARGS)

soak: $(BIN)/nacre ## Kill 500 processes under traffic, and check what holds; ARGS=--help lists the options
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(BIN)/nacre ## Compare with other sandboxes and proxies; ARGS=--help lists the options
	@scripts/mitmproxy
	@scripts/peers
	@$(BIN)/python -m bench $(ARGS)

constraints: $(BIN)/nacre ## Pin the versions that are in .venv now
	sed -i '2,$$d' constraints.txt
	$(BIN)/pip freeze --all --exclude-editable --exclude setuptools >> constraints.txt

.compiled/bin/nacre: .venv/bin/nacre hatch_build.py $(shell find src -type f ! -name '*.pyc')
	scripts/compiled

.venv/bin/nacre:
	$(error Nacre is not installed in .venv yet: run `make setup`)
