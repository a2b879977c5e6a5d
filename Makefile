PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
INSTALLED := .venv/installed
DEVELOPING := .venv/developing

.PHONY: install demo test lint lab bench study example

install: $(INSTALLED)

# Any Python can install uv. uv then finds the version in .python-version, or downloads it.
$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet 'uv>=0.14'

$(INSTALLED): requirements.txt pyproject.toml .python-version | $(UV)
	$(BIN)/python -V 2>/dev/null | grep -qF "Python $$(cat .python-version)." || $(UV) venv --quiet --clear .venv
	$(INSTALL) -e .
	@touch $@

$(DEVELOPING): $(INSTALLED)
	$(INSTALL) -e '.[dev]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/earmark run demo

test: $(DEVELOPING)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(DEVELOPING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check lib tests
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

bench: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(CASE)

study: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m benchmarks.$(NAME)

EXAMPLES := 01_eda 02_train_densenet-logmel-16000-fold1 03_train_transfer-vgg-16000-fold1 04_oof_analysis 05_ensemble

example: demo
	mkdir -p outputs/example
	cp $(EXAMPLES:%=outputs/demo-demo/notebooks/%.ipynb) outputs/demo-demo/submission.csv outputs/example/
