# make fuzz [FUZZ=NAME] [FUZZ_SECONDS=N] runs libFuzzer on each tests/fuzz/NAME_fuzz.c, starting
# from tests/fuzz/seeds/NAME and with tests/fuzz/NAME.dict where they exist.

FUZZ ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_SECONDS ?= 180
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZED_SOURCES := $(call sources,e2c/base e2c/protocol e2c/archive e2c/record/provenance \
	$(wildcard e2c/template e2c/scenario e2c/plan netem/shape.c)) \
	$(wildcard e2c/trace/*.c e2c/trace/show/*.c)

fuzz:
	@.ci/setup build fuzz
	@$(MAKE) --no-print-directory -j$(JOBS) $(FUZZ:%=fuzz-%)

fuzz-%: build/fuzz/%-fuzzer
	mkdir -p build/fuzz/corpus/$*
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=build/fuzz/$*- $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
		build/fuzz/corpus/$* $(wildcard tests/fuzz/seeds/$*)

build/fuzz/%-fuzzer: build/fuzz/tests/fuzz/%_fuzz.o build/fuzz/fuzzed.a
	clang-$(LLVM_VERSION) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(CONTROLLER_LINK)

build/fuzz/fuzzed.a: $(FUZZED_SOURCES:%.c=build/fuzz/%.o)
	$(RM) $@
	$(AR) rcs $@ $^

build/fuzz/%.o: %.c | build/libraries-found
	@mkdir -p $(@D)
	clang-$(LLVM_VERSION) $(LANGUAGE) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

.PHONY: fuzz
.PRECIOUS: build/fuzz/%.o build/fuzz/%-fuzzer
