# What first contact sends in place of the agent: e2c-loader, and the compressed agent.

MUSL_TARGET = $(subst -gnu,-musl,$(shell $(CC) -print-multiarch))
MUSL_INCLUDE ?= /usr/include/$(MUSL_TARGET)
MUSL_LIB ?= /usr/lib/$(MUSL_TARGET)
LOADER_SOURCES := $(call sources,e2c/loader) netem/unshaped.c

# /usr/include comes last, for the headers of Nettle and liblzma only.
$(BUILD)/e2c-loader: $(LOADER_SOURCES) include/e2c/protocol/loader.h include/e2c/netem/unshaped.h \
		e2c/loader/loader.mk | $(PREREQUISITES)
	test -e $(MUSL_LIB)/libc.a || { echo "e2c needs musl's static library in $(MUSL_LIB);" \
		"on Debian, '.ci/setup build' installs it" >&2; exit 1; }
	$(CC) $(STANDARD) $(WARNINGS) -D_GNU_SOURCE -Os -fPIE -fstack-protector-strong \
		-fstack-clash-protection -Iinclude -nostdinc -isystem $(MUSL_INCLUDE) \
		-isystem $(shell $(CC) -print-file-name=include) -idirafter /usr/include \
		-nostdlib $(AGENT_FLAGS) -o $@ $(MUSL_LIB)/rcrt1.o $(MUSL_LIB)/crti.o $(LOADER_SOURCES) \
		-llzma -lnettle $(MUSL_LIB)/libc.a -lgcc $(MUSL_LIB)/crtn.o

# The x86 filter saves 5 % on x86-64 code. Unoptimized builds trade size for build time.
$(BUILD)/e2c-agent.xz: $(BUILD)/e2c-agent
	xz --check=none --x86 --lzma2=preset=$(if $(filter -O0,$(CFLAGS)),0,6),dict=4MiB <$< >$@

$(IMAGE_TARGETS) build/tidy/e2c/transport/image.ok: $(BUILD)/e2c-loader $(BUILD)/e2c-agent.xz
