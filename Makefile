PYTHON ?= python3
VENV ?= .venv
DOCS ?= cookbooks/handbook
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo serve test lint docs cookbooks bench bench-gpu

demo: $(VENV)/.base
	$(BIN)/porag ask "In which town was the designer of the Kestrel tide gauge born?" --docs cookbooks/handbook

serve: $(VENV)/.serve
	$(BIN)/porag serve --docs $(DOCS) --open $(ARGS)

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# PORAG_MODEL chooses a model other than SmolLM2-1.7B. The executed copies go to runs/cookbooks.
cookbooks: $(VENV)/.dev
	mkdir -p runs
	cp -R cookbooks runs/
	$(BIN)/jupyter-execute --inplace runs/cookbooks/*.ipynb

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/.base
	$(BIN)/python docs/options_table.py

# DATA is the folder of benchmark samples that docs/benchmarks.md describes.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(DATA) $(ARGS)

bench-gpu: $(VENV)/.base
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.serve: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$*]"
	touch $@
