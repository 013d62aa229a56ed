PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
BIN := .venv/bin
INSTALLED := .venv/.installed
# mypy and the import rule do not follow setuptools' package-dir, so they get the installed layout as links.
PACKAGE := build/lint

.PHONY: run test test-slow lint bench install

run: $(INSTALLED)
	$(BIN)/dvc repro

test: $(INSTALLED)
	$(BIN)/pytest -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(PACKAGE)/codrive
	touch $(PACKAGE)/codrive/__init__.py
	ln -sf ../../../flows ../../../models ../../../pipeline $(PACKAGE)/codrive/
	ln -sf ../../benchmarks $(PACKAGE)/
	cd $(PACKAGE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p codrive -p benchmarks
	cd $(PACKAGE) && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(CASES)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing into .venv, which takes a few minutes the first time"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
