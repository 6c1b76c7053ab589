PYTHON ?= python3
TEXT ?= README.md
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test bench

demo: .venv/examples.installed
	"$(BIN)/squall" run examples/wordcount/topology.yaml --for 3 -c 'wordcount.file="$(if $(filter /%,$(TEXT)),,$(CURDIR)/)$(TEXT)"'

test: .venv/tox.installed
	rm -rf build
	"$(BIN)/tox"

bench: .venv/peers.installed
	"$(BIN)/python" benchmarks/wordcount.py $(ARGS)

.venv/bin/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Squall needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/tox.installed: | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet tox tox-uv
	touch $@

.venv/%.installed: pyproject.toml | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet --editable '.[$*]'
	touch $@
