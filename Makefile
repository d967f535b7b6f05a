SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: build demo test lint unit kind packages lint-packages soak fuzz bench

# Runs only the kind tests whose names contain this.
ONLY ?=
# Kind tests at a time.
THREADS ?= 3
# A second etcd member and API server need the whole of a small machine.
ALONE = control_plane::

BINARY = $${NODEREG_BIN:-$$(readlink -m "$${CARGO_TARGET_DIR:-target}")/package/nodereg}

SCRIPTS = $(shell find . \( -name .git -o -name target \) -prune -o -type f -exec awk \
	'FILENAME ~ /\.sh$$/ || /^.!.*[\/ ](ba)?sh( |$$)/ { print FILENAME } { nextfile }' {} +)

build:
	cargo build --locked

demo:
	@examples/demo

packages:
	packaging/build

lint-packages:
	packaging/lint

test: lint unit kind

lint:
	cargo fmt --check
	cargo check --locked
	cargo clippy --locked --all-targets -- -D warnings
	@tests/lab/install-tools shellcheck
	shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)

unit:
	cargo test --locked

# Unless NODEREG_BIN names another, the binary under test is the one that the packages ship.
# The pipe stays open until the tests' reaper has removed their containers, so make waits for that.
kind:
	@if docker info >/dev/null 2>&1; then \
		tests/lab/install; \
		[[ -n $${NODEREG_BIN:-} ]] || $(MAKE) --no-print-directory lint-packages; \
		export NODEREG_BIN=$(BINARY); \
		run() { cargo test --locked --test kind -- --ignored "$$@" | cat; }; \
		if [[ -n '$(ONLY)' ]]; then \
			run --test-threads=$(THREADS) $(ONLY); \
		else \
			run --test-threads=$(THREADS) $(addprefix --skip ,$(ALONE) soak::); \
			run --test-threads=1 $(ALONE); \
		fi; \
	else \
		printf '\n%s\n\n' '*** THE KIND TESTS DID NOT RUN: no Docker engine answers `docker info`. ***' >&2; \
		[[ $${CI:-} != true ]]; \
	fi

soak:
	$(MAKE) --no-print-directory kind ONLY=soak::

# ONLY=join, idle or fleet runs one part.
bench:
	tests/lab/install 1.34.3
	[[ -n $${NODEREG_BIN:-} ]] || packaging/build
	NODEREG_BIN=$(BINARY) cargo test --locked --bench bench -- $(ONLY) | cat
