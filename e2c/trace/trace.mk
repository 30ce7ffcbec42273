# For each MPI that is installed: build/libe2c-trace-MPI.so, which records, and build/e2c-replay-MPI.
# An MPI is found by its compiler: mpicc.openmpi and mpicc.mpich on Debian, and otherwise mpicc.
# `make MPICC_openmpi=PATH` or `make MPICC_mpich=PATH` names one, and an empty value leaves it out.

PLAIN_MPI := $(shell echo 'OPEN_MPI MPICH_NUMVERSION' | mpicc -include mpi.h -E -P -x c - 2>/dev/null \
	| sed -n '$$s/^1 .*/openmpi/p; $$s/^OPEN_MPI [0-9].*/mpich/p')
find_mpicc = $(shell mpicc.$(1) -include mpi.h -E -x c /dev/null >/dev/null 2>&1 && echo mpicc.$(1) \
	|| echo $(if $(filter $(1),$(PLAIN_MPI)),mpicc))
MPICC_openmpi := $(call find_mpicc,openmpi)
MPICC_mpich := $(call find_mpicc,mpich)
TRACE_MPIS := $(foreach mpi,openmpi mpich,$(if $(MPICC_$(mpi)),$(mpi)))

# The wrappers would otherwise call the compiler that built their MPI.
export OMPI_CC = $(CC)
export MPICH_CC = $(CC)

RECORD_SOURCES := $(wildcard e2c/trace/mpi/record/*.c)
REPLAY_SOURCES := $(wildcard e2c/trace/mpi/replay/*.c)
TRACE_PROGRAMS := $(if $(RECORD_SOURCES),$(TRACE_MPIS:%=$(BUILD)/libe2c-trace-%.so)) \
	$(if $(REPLAY_SOURCES),$(TRACE_MPIS:%=$(BUILD)/e2c-replay-%))

all: $(TRACE_PROGRAMS)

# The sanitized e2c looks for them beside itself too.
TRACE_LINKS := $(TRACE_PROGRAMS:$(BUILD)/%=$(BUILD)/sanitized/%)
$(BUILD)/sanitized/e2c-checked: | $(TRACE_LINKS)
$(TRACE_LINKS): $(BUILD)/sanitized/%: $(BUILD)/%
	@mkdir -p $(@D)
	ln -sf ../$* $@

TRACE_FLAGS = $(HARDEN) $(CFLAGS) -fPIC -ffunction-sections -fdata-sections -fno-math-errno
TRACE_LINK = $(CFLAGS) $(HARDEN_LINK) $(LDFLAGS) -Wl,--gc-sections -Wl,--as-needed
# zlib is static, so that nodes need only libc and libzstd.
TRACE_LIBRARIES = $(shell pkg-config --libs libzstd) -l:libz.a -lm -ldl -pthread
TRACE_COMMON_SOURCES := $(wildcard e2c/trace/*.c e2c/trace/show/*.c) \
	$(addprefix e2c/base/,buffer.c clock.c error.c event.c files.c memory.c text.c units.c) \
	$(addprefix e2c/base/,collections.c map.c print.c value.c)

$(BUILD)/trace/common/%.o: %.c Makefile | $(BUILD)/libraries-found
	@mkdir -p $(@D)
	$(COMPILE) $(TRACE_FLAGS) -fvisibility=hidden -o $@ $<

$(BUILD)/trace/common.a: $(TRACE_COMMON_SOURCES:%.c=$(BUILD)/trace/common/%.o)
	$(RM) $@
	$(AR) rcs $@ $^

mpi_includes = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC_$(1)) -show)))

# The library is also loaded into mpirun, ssh and shells, so it must not bring MPI with it: it is
# linked to none, and its references to one are weak.
define TRACE_RULES
$(BUILD)/trace/$(1)/record/%.o: e2c/trace/mpi/record/%.c Makefile | $(BUILD)/libraries-found
	@mkdir -p $$(@D)
	$$(COMPILE) $$(call mpi_includes,$(1)) $$(TRACE_FLAGS) -o $$@ $$<
	objcopy --wildcard -W 'PMPI_*' -W 'ompi_*' $$@

$(BUILD)/libe2c-trace-$(1).so: $(RECORD_SOURCES:e2c/trace/mpi/%.c=$(BUILD)/trace/$(1)/%.o) \
		$(BUILD)/trace/common.a e2c/trace/mpi/record/exports.map
	$$(CC) $$(TRACE_LINK) -shared -Wl,-z,defs -Wl,-Bsymbolic \
		-Wl,--version-script=$$(filter %.map,$$^) -o $$@ $$(filter-out %.map,$$^) $$(TRACE_LIBRARIES)

$(BUILD)/trace/$(1)/replay/%.o: e2c/trace/mpi/replay/%.c Makefile | $(BUILD)/libraries-found
	@mkdir -p $$(@D)
	$$(COMPILE) $$(call mpi_includes,$(1)) $$(TRACE_FLAGS) -o $$@ $$<

$(BUILD)/e2c-replay-$(1): $(REPLAY_SOURCES:e2c/trace/mpi/%.c=$(BUILD)/trace/$(1)/%.o) $(BUILD)/trace/common.a
	$$(MPICC_$(1)) $$(TRACE_LINK) -o $$@ $$^ $$(TRACE_LIBRARIES)
endef
$(foreach mpi,$(TRACE_MPIS),$(eval $(call TRACE_RULES,$(mpi))))

build/tidy/e2c/trace/mpi/%.ok build/tidy/tests/trace/%.ok: \
	LANGUAGE += $(call mpi_includes,$(firstword $(TRACE_MPIS)))
