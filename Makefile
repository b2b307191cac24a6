# Every target builds .venv on first use. With PYTHON=... it uses that Python as it is.
VARIANT ?= v68
BASE_PYTHON ?= python3
ifeq ($(origin PYTHON),command line)
READY :=
else
PYTHON := .venv/bin/python
READY := .venv/.ready
endif
ON_HOST = $(if $(ON),--on "$$ON")
KETTLE = "$(PYTHON)" -m harness
# The shell reads these from its environment, so that any name stays one word.
export VARIANT MODE ON

.PHONY: help setup render check eval tune submit bench test lint docs tables

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' Makefile

setup: $(READY) ## Build .venv

render: $(READY) ## Write submissions/ from variants/
	@$(KETTLE) render $(ARGS)

check: $(READY) ## VARIANT=v68: upload rules and the compile for the board's GPU
	@$(KETTLE) check "$$VARIANT" $(ON_HOST) $(ARGS)

eval: $(READY) ## VARIANT=v68 ON=modal: check, run against the reference, and time on a GPU
	@$(KETTLE) eval "$$VARIANT" $(ON_HOST) $(ARGS)

tune: $(READY) ## VARIANT=v68: search for faster knobs
	@$(KETTLE) tune "$$VARIANT" $(ON_HOST) $(ARGS)

submit: $(READY) ## VARIANT=v68 MODE=test: upload, and record the answer
	@$(KETTLE) submit "$$VARIANT" $(if $(MODE),--mode "$$MODE") $(ARGS)

bench: $(READY) ## TARGETS="h100 v68": race against the baseline, the floor and Humming, on an H100
	@"$(PYTHON)" -m benchmarks.race $(TARGETS) $(ARGS)

test: $(READY) ## Run the tests
	"$(PYTHON)" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY) ## Run ruff on all code, and mypy on the source
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check --exclude submissions .
	"$(PYTHON)" -m mypy

docs: $(READY) ## Regenerate docs/knobs.md, docs/findings.md and the editor schema
	@"$(PYTHON)" -m scripts.reference_pages
	@"$(PYTHON)" -m harness.variants.schema

tables: $(READY) ## Derive from torch which dtypes its operators take only on a CPU
	@"$(PYTHON)" -m scripts.gpu_dtypes

.venv/.ready: pyproject.toml scripts/install.py
	"$(BASE_PYTHON)" scripts/install.py
	@touch $@
