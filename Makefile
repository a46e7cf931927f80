PYTHON ?= python3
VENV ?= .venv
TESTS ?= -m "not slow"

.PHONY: demo test

demo: $(VENV)/.local
	$(VENV)/bin/aot-chain solve game24 3 8 9 12 --model embedded

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# One marker for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
