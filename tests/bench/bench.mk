# Each benchmark prints a table, and fails if it has a target that e2c misses.
# BENCH_FLAGS goes to the script.

BENCHMARKS := $(addprefix bench-,ssh loops transfer broadcast scale network timeline simulated monitor report trace examples)

bench:
	@.ci/setup build quick test bench
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@$(MAKE) --no-print-directory -j1 -k $(BENCHMARKS)

$(BENCHMARKS): bench-%: all
	$(PYTHON) tests/bench/$*.py $(BENCH_FLAGS)

.PHONY: bench $(BENCHMARKS)
