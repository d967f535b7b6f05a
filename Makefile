SHELL := bash
.SHELLFLAGS := -euo pipefail -c
MAKEFLAGS += --no-print-directory
.PHONY: build demo test checks lint unit images shipped kind packages dist image lint-packages soak vm guests harness arm64 fuzz bench

# Runs only the kind tests whose names contain this; or this fuzz target, or part of the benchmark.
ONLY ?=
# This many kind tests run at a time. Most wait rather than compute, but the soak suite is busier.
kind: THREADS ?= 4
soak: THREADS ?= 3
# An emulated guest takes a whole core.
vm: THREADS ?= $(shell nproc)
# How long each parser is fuzzed.
FUZZ_SECONDS ?= 60

# These select a suite. They match every module named soak, at any depth.
kind: TOGETHER = --skip soak:: --skip vm::
soak: TOGETHER = soak::
# These tests start control planes, which need the whole of a small machine. They run last, one by one.
kind: ALONE = control_plane::on_ callers::own_cluster::
soak: ALONE = control_plane::soak:: callers::soak:: moves::soak::own_cluster::

# The guests and the benchmark take an older kubelet from this version's image.
UPGRADED_FROM = 1.33.4

HAS_DOCKER = docker info >/dev/null 2>&1
BINARY = $${NODEREG_BIN:-$$(readlink -m "$${CARGO_TARGET_DIR:-target}")/package/nodereg}

SCRIPTS = $(shell find . \( -name .git -o -name target \) -prune -o -type f -exec awk \
	'FILENAME ~ /\.sh$$/ || /^.!.*[\/ ](ba)?sh( |$$)/ { print FILENAME } { nextfile }' {} +)

build:
	cargo build --locked

demo:
	@examples/demo

packages:
	packaging/build

dist:
	packaging/dist $(if $(KEY),--key $(KEY)) $(ARCHS)

image: packages
	packaging/image $(BINARY)

lint-packages:
	packaging/lint

# Linking and building images each leave a core idle, so they run beside the checks.
test:
	$(MAKE) --jobs --output-sync=target checks images shipped
	$(MAKE) --assume-old=images --assume-old=shipped kind

checks: lint
	$(MAKE) unit

lint:
	cargo fmt --check
	cargo check --locked
	cargo clippy --locked --all-targets -- -D warnings
	"$$(scripts/tool cargo-deny)" --locked check --hide-inclusion-graph licenses bans sources
	@scripts/install-tools shellcheck
	shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)

unit:
	cargo test --locked

images:
	@if $(HAS_DOCKER); then tests/lab/install; fi

# Unless NODEREG_BIN names another, the binary under test is the one that the packages ship.
shipped:
	@if [[ -z $${NODEREG_BIN:-} ]] && $(HAS_DOCKER); then packaging/lint; fi

# The pipe stays open until the tests' reaper has removed their containers, so make waits for that.
kind soak: images shipped
	@if $(HAS_DOCKER); then \
		export NODEREG_BIN=$(BINARY); \
		run() { cargo test --locked --test kind -- --ignored "$$@" | cat; }; \
		if [[ -n '$(ONLY)' ]]; then \
			run --test-threads=$(THREADS) $(ONLY); \
		else \
			run --test-threads=$(THREADS) $(TOGETHER) $(addprefix --skip ,$(ALONE)); \
			run --test-threads=1 $(ALONE); \
		fi; \
	else \
		printf '\n%s\n\n' '*** THE KIND TESTS DID NOT RUN: no Docker engine answers `docker info`. ***' >&2; \
		[[ $${CI:-} != true ]]; \
	fi

# The three builds each leave a core idle at times, so they run side by side.
vm:
	$(MAKE) --jobs --output-sync=target guests harness $(if $(NODEREG_BIN),,packages)
	NODEREG_BIN=$(BINARY) cargo test --locked --test kind -- --ignored --show-output --test-threads=$(THREADS) \
		vm::$(ONLY) | cat

guests:
	tests/lab/vm/install
	tests/lab/install $(UPGRADED_FROM)

harness:
	cargo test --locked --test kind --no-run

arm64:
	tests/lab/arm64

fuzz:
	tests/fuzz/run $(FUZZ_SECONDS) $(ONLY)

bench:
	tests/lab/install 1.34.3 $(UPGRADED_FROM)
	[[ -n $${NODEREG_BIN:-} ]] || packaging/build
	NODEREG_BIN=$(BINARY) cargo test --locked --bench bench -- $(ONLY) | cat
