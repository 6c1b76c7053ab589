PYTHON ?= python3
TEXT ?= README.md
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-all coverage faults bench bench-state bench-checkpoints bench-flows bench-kafka bench-connectors bench-cluster bench-hosts overload fuzz

demo: .venv/examples.installed
	"$(BIN)/squall" run examples/wordcount/topology.yaml --for 3 -c 'wordcount.file="$(if $(filter /%,$(TEXT)),,$(CURDIR)/)$(TEXT)"'

test: .venv/tox.installed
	sh tests/prerequisites.sh
	rm -rf build
	"$(BIN)/tox"

# Adds the slow peers: real Storm beside Squall, Kafka, Hadoop, HBase, Redis, Leiningen, Go and a browser.
# It also tests the oldest libraries that pyproject.toml allows.
test-all: test .venv/peers.installed
	sh tests/prerequisites.sh lein:leiningen go:golang-go chromium:chromium \
		mariadb-install-db:mariadb-server-core mariadb:mariadb-client-core redis-server:redis-server \
		promtool:prometheus
	"$(BIN)/tox" -e heavy,minimum
	"$(BIN)/python" benchmarks/compare.py --works pystorm python drpc --rounds 1 --seconds 2 \
		--systems storm squall squall-batches

# Prints each file's coverage, and writes the lines to build/coverage/index.html.
coverage: .venv/tox.installed
	sh tests/prerequisites.sh
	rm -rf build
	"$(BIN)/tox" -e coverage -- $(ARGS)

# Both pipelines under a thousand faults, unless ARGS asks for others. It needs root.
faults: .venv/tox.installed
	sh tests/prerequisites.sh
	"$(BIN)/tox" -e faults -- $(ARGS)

bench: .venv/peers.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/compare.py $(ARGS)

bench-state: .venv/bench.installed .venv/peers.installed .venv/sql.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/state.py $(ARGS)

bench-checkpoints: .venv/bench.installed .venv/peers.installed .venv/sql.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/checkpoints.py $(ARGS)

bench-flows: .venv/peers.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/flows.py $(ARGS)

bench-kafka: .venv/kafka.installed .venv/peers.installed
	"$(BIN)/python" benchmarks/kafka.py $(ARGS)

bench-connectors: .venv/bench.installed .venv/peers.installed .venv/sql.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/connectors.py $(ARGS)

bench-cluster: .venv/peers.installed
	"$(BIN)/python" benchmarks/scheduler.py
	"$(BIN)/python" benchmarks/recovery.py
	"$(BIN)/python" benchmarks/pages.py

# Needs root, for network namespaces.
bench-hosts: .venv/bench.installed .venv/peers.installed .venv/sql.installed
	sh tests/prerequisites.sh
	"$(BIN)/python" benchmarks/hosts.py $(ARGS)

# Twenty minutes. It fails unless memory, descriptors and disk stay flat.
overload: .venv/examples.installed
	"$(BIN)/python" benchmarks/overload.py $(ARGS)

# The parsers' fuzz tests, for fifty times as long as in `make test`.
fuzz: .venv/tox.installed
	FUZZ_SCALE=50 "$(BIN)/tox" -e tests -- --timeout 0 -k fuzz

.venv/bin/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Squall needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/tox.installed: | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet tox tox-uv
	touch $@

.venv/%.installed: pyproject.toml | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet --editable '.[$*]'
	touch $@
