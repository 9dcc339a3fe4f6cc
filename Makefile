# `make demo` and `make test` set up their own virtual environment, with the CUDA extra that
# suits the NVIDIA driver if there is one. `make test CUDA=` leaves it out.
PYTHON ?= python3
VENV ?= .venv
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')

gpu := $(shell v='$(CUDA)'; [ "$${v:-0}" -lt 12 ] || { [ $$v = 12 ] && echo ,cuda12 || echo ,cuda13; })
installed := $(VENV)/installed$(gpu)

pytest := $(VENV)/bin/python -m pytest -n logical --maxprocesses 8

.PHONY: demo test test-all lint

demo: $(installed)
	$(VENV)/bin/dindex demo $(ARGS)

test: $(installed)
	$(pytest) --hypothesis-profile=quick -m "not slow and not extended" $(ARGS)

test-all: $(installed)
	$(pytest) $(ARGS)

lint: $(installed)
	$(VENV)/bin/python -m pip install --quiet --editable ".[lint]"
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(installed): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "dindex needs Python 3.11 or newer: try make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[test$(gpu)]"
	touch $@
