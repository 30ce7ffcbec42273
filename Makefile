# make          builds build/e2c, and installs nothing
# make demo     installs what is missing, builds, and runs the hello scenario
# make check    the unit tests alone, in seconds
# make test-quick   those, and the end-to-end tests that need no QEMU, Slurm, MPI or browser
# make test     installs what is missing, builds, and runs every test
# make lint     formatters, linters and the include order
# make format   rewrites C files with clang-format
# make agent-aarch64   the agent for nodes of that architecture
# make install, make deb   see docs/install.md
# make fuzz, make bench   see tests/fuzz and tests/bench
#
# WERROR=1 turns warnings into errors. local.mk, which git ignores, may set any variable.

VERSION := 0.2.0
BUILD := build
CFLAGS ?= -O2 -g
PYTHON ?= /usr/bin/python3
JOBS := $(shell nproc)
LLVM_VERSION := 22

all: $(BUILD)/e2c

-include local.mk

# Toolchain

MIN_GCC_VERSION := 16
ifeq ($(origin CC),default)
CC := $(if $(shell command -v gcc-$(MIN_GCC_VERSION)),gcc-$(MIN_GCC_VERSION),gcc)
endif
# Expanded in recipes, so that `sudo make install` and `make clean` need no compiler.
GCC_IS_SUPPORTED := $(shell test "$$(echo __GNUC__ | $(CC) -E -P - 2>/dev/null)" \
	-ge $(MIN_GCC_VERSION) 2>/dev/null && echo yes)
REQUIRE_GCC = $(if $(GCC_IS_SUPPORTED),,$(error e2c needs GCC $(MIN_GCC_VERSION) or later, and \
	'$(CC)' is $(or $(shell $(CC) --version 2>/dev/null | head -n 1),not installed). \
	Select one with `make CC=PATH`; docs/install.md says where to get it))

CONTROLLER_LIBRARIES := yaml-0.1 jansson libpcre2-8 nettle libssh lua5.4 libnl-route-3.0 \
	libcurl libxml-2.0 libarchive libzstd zlib
AGENT_LIBRARIES := libnl-route-3.0 nettle libpcre2-8 libibverbs zlib

STANDARD := -std=gnu23
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wvla -Wwrite-strings -Wundef \
	-Wno-missing-field-initializers $(if $(WERROR),-Werror)
# glibc fortifies only optimised code, and a distribution's own level takes precedence.
FORTIFY := $(if $(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,\
	$(if $(filter-out -O0,$(lastword $(filter -O%,$(CFLAGS)))),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3))
HARDEN := $(FORTIFY) -fstack-protector-strong -fstack-clash-protection
HARDEN_LINK := -Wl,-z,relro,-z,now,-z,noexecstack
LIBRARY_INCLUDES := $(patsubst -I%,-isystem %,\
	$(shell pkg-config --cflags $(CONTROLLER_LIBRARIES) 2>/dev/null))
LANGUAGE := $(STANDARD) -D_GNU_SOURCE -DE2C_VERSION='"$(VERSION)"' -Iinclude -I$(BUILD)/generated \
	--embed-dir=. $(LIBRARY_INCLUDES)
COMPILE = $(REQUIRE_GCC)$(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(FILE_FLAGS) -MMD -MP -c
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# The system's sanitizer runtimes have the same sonames, and may belong to an older GCC.
SANITIZE_LINK = $(SANITIZE) -Wl,-rpath,$(dir $(realpath $(shell $(CC) -print-file-name=libasan.so)))
CONTROLLER_LINK = -Wl,--as-needed $(shell pkg-config --libs $(CONTROLLER_LIBRARIES)) -lm
AGENT_FLAGS := $(HARDEN_LINK) -static-pie -s -Wl,--gc-sections
AGENT_LINK = $(shell pkg-config --static --libs $(AGENT_LIBRARIES)) -lm

sources = $(sort $(shell find $(1) -name '*.c'))
SHARED_SOURCES := $(call sources,e2c/base e2c/protocol netem)
AGENT_SOURCES := $(call sources,e2c/agent)
CONTROLLER_SOURCES := $(filter-out $(AGENT_SOURCES) e2c/loader/% e2c/trace/mpi/%,\
	$(call sources,e2c netem))
UNIT_SOURCES := $(call sources,tests/unit) $(filter-out e2c/cli/main.c,$(CONTROLLER_SOURCES))
PREREQUISITES := $(BUILD)/libraries-found $(BUILD)/generated/services.inc \
	$(BUILD)/generated/service_libraries.inc

# Programs

$(BUILD)/e2c: $(CONTROLLER_SOURCES:%.c=$(BUILD)/release/%.o)
	$(CC) $(CFLAGS) $(HARDEN_LINK) $(LDFLAGS) -pie -o $@ $^ $(CONTROLLER_LINK)

build/sanitized/e2c-checked: $(CONTROLLER_SOURCES:%.c=build/sanitized/%.o)
	$(CC) $(SANITIZE_LINK) $(LDFLAGS) -o $@ $^ $(CONTROLLER_LINK)

# The wrapper, in tests/unit/fakes/, adds the fake provider.
build/sanitized/unit-tests: $(UNIT_SOURCES:%.c=build/sanitized/%.o)
	$(CC) $(SANITIZE_LINK) $(LDFLAGS) -o $@ $^ $(CONTROLLER_LINK) -lcriterion -Wl,--wrap=provider_find

# An archive, so that the agent takes only the parts it calls.
$(BUILD)/release/shared.a: $(SHARED_SOURCES:%.c=$(BUILD)/release/%.o)
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/e2c-agent: $(AGENT_SOURCES:%.c=$(BUILD)/release/%.o) $(BUILD)/release/shared.a
	$(CC) $(CFLAGS) $(LDFLAGS) $(AGENT_FLAGS) -o $@ $^ $(AGENT_LINK)

$(BUILD)/release/%.o: %.c Makefile | $(PREREQUISITES)
	@mkdir -p $(@D)
	$(COMPILE) $(HARDEN) $(CFLAGS) -fPIE -ffunction-sections -o $@ $<

build/sanitized/%.o: %.c Makefile | $(PREREQUISITES)
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZE) -o $@ $<

$(BUILD)/libraries-found: Makefile
	$(REQUIRE_GCC)@.ci/setup --check $(sort $(CONTROLLER_LIBRARIES) $(AGENT_LIBRARIES) liblzma)
	@mkdir -p $(@D) && touch $@

-include $(shell find $(BUILD) -path $(BUILD)/package -prune -o -type f -name '*.d' -print 2>/dev/null)

# Embedded files

AGENT_HASH = $$(sha256sum $(BUILD)/e2c-agent | cut -c-16)
IMAGE_TARGETS := $(foreach kind,release sanitized,$(BUILD)/$(kind)/e2c/transport/image.o)
$(IMAGE_TARGETS): $(BUILD)/e2c-agent
$(IMAGE_TARGETS): private FILE_FLAGS = --embed-dir=$(BUILD) -DAGENT_HASH="\"$(AGENT_HASH)\""

# The rows of a table in e2c/plugin/builtin.c: one for each Lua file in the directory.
$(BUILD)/generated/services.inc: services
$(BUILD)/generated/service_libraries.inc: services/lib
$(BUILD)/generated/%.inc:
	@mkdir -p $(@D)
	printf '{"%s", (const char[]){\n#embed "%s" suffix(, 0)\n}},\n' \
		$(foreach file,$(sort $(wildcard $</*.lua)),$(basename $(notdir $(file))) $(file)) > $@

# The agent for aarch64 nodes, by Clang, since Debian's cross GCC predates C23. Its name holds the
# embedded agent's hash, so e2c never takes one from another build.

CROSS_ROOT := build/aarch64/root
CROSS_LIBRARY_DIRECTORY := $(CROSS_ROOT)/usr/lib/aarch64-linux-gnu
CROSS_CC := clang-$(LLVM_VERSION) --target=aarch64-linux-gnu --sysroot=$(CROSS_ROOT) \
	--gcc-toolchain=$(CROSS_ROOT)/usr

agent-aarch64:
	$(REQUIRE_GCC)@.ci/setup build cross
	@$(MAKE) --no-print-directory -j$(JOBS) build/e2c build/aarch64/e2c-agent
	$(RM) build/e2c-agent-aarch64-*
	cp -v build/aarch64/e2c-agent build/e2c-agent-aarch64-$(AGENT_HASH)

$(CROSS_ROOT)/unpacked: .ci/unpack-libraries
	$< arm64 $(@D)
	touch $@

build/aarch64/%.o: %.c | $(CROSS_ROOT)/unpacked
	@mkdir -p $(@D)
	$(CROSS_CC) $(STANDARD) -D_GNU_SOURCE -Iinclude -isystem $(CROSS_ROOT)/usr/include/libnl3 \
		$(WARNINGS) -O2 $(HARDEN) -fPIE -ffunction-sections -MMD -MP -c -o $@ $<

build/aarch64/shared.a: $(SHARED_SOURCES:%.c=build/aarch64/%.o)
	$(RM) $@
	llvm-ar-$(LLVM_VERSION) rcs $@ $^

build/aarch64/e2c-agent: $(AGENT_SOURCES:%.c=build/aarch64/%.o) build/aarch64/shared.a
	$(CROSS_CC) -fuse-ld=lld $(AGENT_FLAGS) -o $@ $^ -lm \
		$$(PKG_CONFIG_LIBDIR=$(CROSS_LIBRARY_DIRECTORY)/pkgconfig \
			pkg-config --static --libs-only-l $(AGENT_LIBRARIES))

# Trying and testing. Each set-up is followed by a new make, which sees the new libraries.

demo:
	$(REQUIRE_GCC)@.ci/setup build demo
	@$(MAKE) --no-print-directory -j$(JOBS) build/e2c
	build/e2c deploy scenarios/hello artifacts/hello

test-quick:
	$(REQUIRE_GCC)@.ci/setup build demo quick
	@$(MAKE) --no-print-directory -j$(JOBS) build/e2c build/sanitized/e2c-checked \
		build/sanitized/unit-tests
	@$(MAKE) --no-print-directory check
	$(PYTHON) -m pytest tests/e2e -n $$((2 * $(JOBS))) -m quick

test:
	$(REQUIRE_GCC)@.ci/setup build demo quick test
	@$(MAKE) --no-print-directory -j$(JOBS) test-programs
	@$(MAKE) --no-print-directory check e2e

test-programs: build/e2c build/sanitized/e2c-checked build/sanitized/unit-tests

# A leak is found after Criterion has counted its test as passed, so the reports are looked for.
check: build/sanitized/unit-tests
	$(RM) build/leak-report.*
	ASAN_OPTIONS=log_path=$(CURDIR)/build/leak-report timeout 300 $< --jobs $(JOBS); status=$$?; \
		! cat build/leak-report.* 2>/dev/null && exit $$status

# Many tests mostly wait, so each core gets two. An emulated guest needs a core to itself.
e2e: build/e2c build/sanitized/e2c-checked
	$(PYTHON) -m pytest tests/e2e -n $$((2 * $(JOBS))) -m 'not alone and not guests'
	$(PYTHON) -m pytest tests/e2e -n $(JOBS) -m 'guests and not alone'
	$(PYTHON) -m pytest tests/e2e -m alone

include e2c/loader/loader.mk
-include e2c/trace/trace.mk tests/trace/programs.mk packaging/install.mk tests/fuzz/fuzz.mk tests/bench/bench.mk

# Linting

C_FILES := $(sort $(shell find e2c netem include tests $(wildcard artifacts) -name '*.[ch]'))

lint:
	$(REQUIRE_GCC)@.ci/setup build quick test lint
	.ci/lint
	@$(MAKE) --no-print-directory -k -j$(JOBS) tidy

tidy: $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

# The analyzer gets a tenth of its usual paths for each function, to keep a full run to minutes.
build/tidy/artifacts/mpi/%.ok: LANGUAGE += $(patsubst -I%,-isystem %,$(shell pkg-config --cflags ompi-c))

build/tidy/%.ok: %.c .clang-tidy | $(PREREQUISITES)
	@mkdir -p $(@D)
	@$(CC) $(LANGUAGE) --embed-dir=build -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	@clang-tidy-$(LLVM_VERSION) --quiet $< -- $(LANGUAGE) --embed-dir=build -DAGENT_HASH='""' \
		-Xclang -analyzer-config -Xclang max-nodes=22500 2> $@.log || { cat $@.log; exit 1; }
	@touch $@

build/tidy/e2c/transport/image.ok: build/e2c-agent

format:
	clang-format-$(LLVM_VERSION) -i $(C_FILES)

clean:
	$(RM) -r build

.PHONY: all agent-aarch64 demo test test-quick test-programs check e2e lint tidy format clean
.DELETE_ON_ERROR:
ifndef V
.SILENT:
endif
