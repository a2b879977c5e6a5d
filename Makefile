PYTHON ?= python3
VERSION := $(shell cat .python-version)
UV := .uv/bin/uv
BIN := .venv/bin
# Packages that a GPU install has replaced, and that later installs must not bring back.
REPLACED := .venv/replaced.txt
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --excludes $(REPLACED)
INSTALLED := .venv/installed-$(VERSION)
DEVELOPING := .venv/developing

.PHONY: install gpu-tensorflow gpu-onnx demo test lint lab bench study api example

# For example: make install EXTRAS=timm,cluster
install: $(INSTALLED)
	$(if $(EXTRAS),$(INSTALL) -e '.[$(EXTRAS)]',@:)

# Any Python can install uv, which then finds the version in .python-version, or downloads it.
# This runs outside the repository, where pyenv doesn't insist on that version.
.uv/bin/uv:
	@cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv" || { \
	  echo "$(PYTHON) can't make a virtual environment. Do one of these, and run make again:"; \
	  echo "  install its venv module (on Debian or Ubuntu: sudo apt install python3-venv)"; \
	  echo "  name another Python: make PYTHON=python3.13"; \
	  echo "  install uv yourself, and name it: make UV=uv"; exit 1; }
	.uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14'

$(INSTALLED): requirements.txt pyproject.toml | $(filter .uv/%,$(UV))
	$(BIN)/python -V 2>/dev/null | grep -qF "Python $(VERSION)." || $(UV) venv --quiet --clear --python $(VERSION) .venv
	@touch $(REPLACED)
	$(INSTALL) -e .
	@touch $@

# PyTorch uses a GPU as it is installed. For the other two, see docs/clusters.md.
gpu-tensorflow: OLD := nvidia-cudnn-cu13 nvidia-nccl-cu13 nvidia-nvshmem-cu13
gpu-tensorflow: NEW := tensorflow[and-cuda]
gpu-onnx: OLD := onnxruntime
gpu-onnx: NEW := onnxruntime-gpu[cuda,cudnn]
gpu-tensorflow gpu-onnx: $(INSTALLED)
	printf '%s\n' $(OLD) >> $(REPLACED)
	$(UV) pip uninstall --quiet --python $(BIN)/python $(OLD)
	echo '$(NEW)' > .venv/gpu.txt  # as an override too, or pyproject.toml's would drop the extra
	$(INSTALL) -e . -r .venv/gpu.txt --overrides .venv/gpu.txt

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

api: $(INSTALLED)
	$(BIN)/python tests/api_page.py

EXAMPLES := 01_eda 02_train_densenet-logmel-16000-fold1 03_train_transfer-vgg-16000-fold1 04_oof_analysis 05_ensemble

example: demo
	mkdir -p outputs/example
	cp $(EXAMPLES:%=outputs/demo-demo/notebooks/%.ipynb) outputs/demo-demo/submission.csv outputs/example/
