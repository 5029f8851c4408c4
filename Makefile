# Shortcuts for the presets in CMakePresets.json. Each installs what it lacks first; see docs/design/building.md.

SHELL := bash
JOBS ?= $(shell nproc)
TOOLS := scripts/with-tools.sh

# The sanitizers of GCC 12 and 13 crash at start-up on kernels that randomise addresses widely. Some containers
# forbid turning that off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

# $(call build,PRESET,GROUP OF DEPENDENCIES,TARGETS BESIDES THE DEFAULT ONES)
define build
@scripts/provide.sh $(2)
$(TOOLS) cmake --preset $(1) --log-level=WARNING
$(TOOLS) cmake --build --preset $(1) --parallel $(JOBS) --target all $(3)
endef

.PHONY: all examples run test test-gpu test-asan test-tsan test-install soak fuzz bench check-torch wheel docs lint format clean help
.NOTPARALLEL:

all: ## Build the library and the command into build/release
	$(call build,release)

examples: ## Build the C++ and CUDA examples too
	$(call build,release,,examples)

run: ## Run the quickstart and replay a trace, on the GPU if there is one (MODEL=folder loads that too)
	$(call build,release,,quickstart)
	build/release/bin/quickstart
	build/release/bin/tensorhold replay traces/llm-generate.csv.gz
	$(if $(MODEL),build/release/bin/tensorhold load -- "$${MODEL/#\~/$$HOME}")

test: ## Run every test that needs no GPU
	$(call build,test,test torch peers newest docs)
	$(TOOLS) ctest --preset test --parallel $(JOBS)

test-gpu: ## Run the tests on the real driver
	$(call build,test,test torch)
	$(TOOLS) ctest --preset test-gpu

test-asan: ## Run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
	$(call build,asan,test)
	$(TOOLS) $(FIXED_ADDRESSES) ctest --preset asan --parallel $(JOBS)

test-tsan: ## Run the tests under ThreadSanitizer
	$(call build,tsan,test)
	$(TOOLS) $(FIXED_ADDRESSES) ctest --preset tsan --parallel $(JOBS)

test-install: ## Install in each way that users can, and run the README's examples (ROUTES=... for only some)
	@scripts/provide.sh test torch install
	$(TOOLS) cmake --preset test --log-level=WARNING
	$(TOOLS) cmake --build --preset test --parallel $(JOBS) --target tensorhold_standin_runtime
	JOBS=$(JOBS) tests/install/routes.sh build/test $(ROUTES)

soak: ## Mix everything from eight threads on the GPU for five minutes (SOAK_SECONDS=N for another time)
	@scripts/provide.sh test
	$(TOOLS) cmake --preset test --log-level=WARNING
	$(TOOLS) cmake --build --preset test --parallel $(JOBS) --target soakTests
	TENSORHOLD_TEST_DRIVER=gpu TENSORHOLD_SOAK_SECONDS=$(or $(SOAK_SECONDS),300) build/test/bin/soakTests

fuzz: ## Fuzz each file parser for ten minutes (SECONDS_EACH=N for another time)
	@scripts/provide.sh fuzz
	JOBS=$(JOBS) $(TOOLS) scripts/fuzz.sh $(or $(SECONDS_EACH),600)

bench: ## Measure Tensorhold and its peers, and fail if a bound is missed (ONLY=pool for one section)
	$(call build,bench,bench torch peers)
	$(TOOLS) python3 benchmarks/run.py --chart build/bench/figures.svg $(if $(ONLY),--only $(ONLY))

check-torch: ## Test with PyTorch 2.14 and the newest, on the stand-in driver (TORCH="2.12 2.15" for others)
	@scripts/provide.sh test
	$(TOOLS) cmake --preset test --log-level=WARNING
	$(TOOLS) cmake --build --preset test --parallel $(JOBS) --target tensorhold_python tensorhold_standin_runtime
	$(TOOLS) scripts/check-torch.sh $(TORCH)

wheel: ## Build and check the manylinux wheels, into dist/ (PYTHONS=cp312 for only that of the stable ABI)
	@scripts/provide.sh wheel
	JOBS=$(JOBS) scripts/build-wheels.sh $(PYTHONS)

docs: ## Build the manual into build/site/index.html, and fail on a broken link
	@scripts/provide.sh docs
	scripts/build-site.sh

lint: ## Check layers, formatting, Python, scripts, workflows and the manual, and run clang-tidy (FILES=... for only some sources)
	@scripts/provide.sh test bench format lint docs
	scripts/check-layers.sh
	$(TOOLS) scripts/format.sh --check
	$(TOOLS) scripts/lint-python.sh
	$(TOOLS) shellcheck --external-sources .ci/run scripts/*.sh tests/*/*.sh
	scripts/lint-workflows.sh
	scripts/build-site.sh
	$(TOOLS) cmake --preset lint --log-level=WARNING
	JOBS=$(JOBS) $(TOOLS) scripts/tidy.sh $(FILES)

format: ## Format every C++, CUDA and Python file in place
	@scripts/provide.sh format
	$(TOOLS) scripts/format.sh

clean: ## Delete build/ (what was installed into .tools/ stays)
	rm -rf build

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile
