# Wrappers over the `kettle` on your PATH. With PYTHON=... they use that Python's Kettle.
VARIANT ?= v68
ifeq ($(origin PYTHON),command line)
KETTLE = "$(PYTHON)" -m harness
else
KETTLE = kettle
endif
# The shell reads these from its environment, so that any name stays one word.
export VARIANT MODE

.PHONY: help render explain check eval tune submit history report

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /make \1: /p' Makefile

render: ## Write submissions/ from variants/
	@$(KETTLE) render $(ARGS)

explain: ## VARIANT=v68: the policy for each shape
	@$(KETTLE) explain "$$VARIANT" $(ARGS)

check: ## VARIANT=v68: upload rules and the compile for the board's GPU
	@$(KETTLE) check "$$VARIANT" $(ARGS)

eval: ## VARIANT=v68: check, run against the reference, and time on a GPU
	@$(KETTLE) eval "$$VARIANT" $(ARGS)

tune: ## VARIANT=v68: search for faster knobs
	@$(KETTLE) tune "$$VARIANT" $(ARGS)

submit: ## VARIANT=v68 MODE=test: upload, and record the answer
	@$(KETTLE) submit "$$VARIANT" $(if $(MODE),--mode "$$MODE") $(ARGS)

history: ## List the recorded runs
	@$(KETTLE) history $(ARGS)

report: ## Write results/report.html
	@$(KETTLE) report $(ARGS)
