PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEVELOPING := .venv/developing

.PHONY: install demo test lint lab bench study example

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(None if (3, 11) <= v <= (3, 13) else \
	"Earmark and TensorFlow 2.20 need Python 3.11, 3.12 or 3.13, and this is %d.%d. Name another: make demo PYTHON=python3.12" % v)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	@touch $@

$(DEVELOPING): $(INSTALLED)
	$(BIN)/pip install --quiet -e '.[dev]'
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
