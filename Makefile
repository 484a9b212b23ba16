# Each target sets up .venv, then calls `python -m tools`, which also works without make.
PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
READY := .venv/.ready

.PHONY: book test archive check refresh classroom pdf bench setup

book test archive classroom pdf: $(READY)
	$(VENV_PYTHON) -m tools $@

check refresh: $(READY)
	$(VENV_PYTHON) -m tools $@ $(NOTEBOOK)

bench: $(READY)
	$(VENV_PYTHON) -m benchmarks.speed $(JOBS)

setup: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(VENV_PYTHON) -m pip install --quiet --requirement requirements.txt
	$(VENV_PYTHON) -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
