# Every target does its own set-up. It needs only Python 3.11 or later, and make.

PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

.PHONY: help demo test e2e lint bench soak

# A KUBECONFIG that the shell happens to export may well be production's.
ifneq ($(filter e2e,$(MAKECMDGOALS)),)
ifneq ($(origin KUBECONFIG) $(origin CONTEXT),command line command line)
$(error name the cluster after the target: make e2e KUBECONFIG=FILE CONTEXT=NAME)
endif
endif

help:
	@echo "make demo    deploy the packaged example to a temporary sandbox"
	@echo "make test    run the tests; ARGS='-m \"not cluster\"' for the pure part"
	@echo "make e2e     check moorage on your own cluster; needs KUBECONFIG=FILE CONTEXT=NAME"
	@echo "make lint    check style, types and imports"
	@echo "make bench   time moorage beside kubectl, helmfile and kapp; ARGS=--help for the choices"
	@echo "make soak    run 300 rounds of random operations under faults, and the slow tests; ROUNDS=1 FIRST=17 for one seed"

demo: $(INSTALLED)
	$(BIN)/moorage demo $(ARGS)

test: $(INSTALLED)
	@$(BIN)/python -m compileall -q src  # tests start many processes, and the environment may forbid those to cache it
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

e2e: $(INSTALLED)
	$(BIN)/pytest e2e --verbose --tb short --timeout 1500 --kubeconfig="$$KUBECONFIG" --context="$$CONTEXT" $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED)
	MOORAGE_SOAK_ROUNDS=$(or $(ROUNDS),300) MOORAGE_SOAK_FIRST=$(or $(FIRST),0) $(BIN)/pytest tests/soak tests/engine/test_histories.py tests/helm tests/manifest/test_like_kustomize.py tests/sources/test_like_helmfile.py tests/repositories/argocd/test_like_argocd.py tests/repositories/flux/test_like_flux.py tests/sandbox/test_packaging.py tests/sources/test_checkouts.py -s --timeout 0 $(ARGS)

$(INSTALLED): pyproject.toml requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable ".[all]"
	touch $@
