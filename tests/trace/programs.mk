# The programs that the tests and the benchmark trace, as build/trace/MPI/programs/NAME.

TRACED := $(basename $(notdir $(wildcard tests/trace/*.c))) sort wave logger.so
TRACED_PROGRAMS := $(foreach mpi,$(TRACE_MPIS),$(TRACED:%=build/trace/$(mpi)/programs/%))

# gcc takes MPICH's MPI_STATUSES_IGNORE, the address 1, for an array of no length.
TRACED_FLAGS := -O2 -g1 -Wall -Wextra $(if $(WERROR),-Werror) -Wno-stringop-overflow

define TRACED_RULES
build/trace/$(1)/programs/%: tests/trace/%.c
	@mkdir -p $$(@D)
	$$(MPICC_$(1)) $$(STANDARD) $$(TRACED_FLAGS) -o $$@ $$<

build/trace/$(1)/programs/%: tests/trace/%.cpp
	@mkdir -p $$(@D)
	$$(subst mpicc,mpicxx,$$(MPICC_$(1))) -std=gnu++23 $$(TRACED_FLAGS) -DOMPI_SKIP_MPICXX -o $$@ $$<

build/trace/$(1)/programs/%: tests/trace/%.f90
	@mkdir -p $$(@D)
	$$(subst mpicc,mpif90,$$(MPICC_$(1))) -O2 -w -fallow-argument-mismatch -o $$@ $$<

build/trace/$(1)/programs/%.so: tests/trace/%.cpp
	@mkdir -p $$(@D)
	$$(subst mpicc,mpicxx,$$(MPICC_$(1))) -std=gnu++23 $$(TRACED_FLAGS) -O0 -g0 -shared -fPIC -o $$@ $$< -ldl
endef
$(foreach mpi,$(TRACE_MPIS),$(eval $(call TRACED_RULES,$(mpi))))

traced-programs: $(TRACED_PROGRAMS) $(TRACE_PROGRAMS)
test-programs e2e bench-trace: traced-programs

build/tidy/artifacts/trace/%.ok: LANGUAGE += $(call mpi_includes,$(firstword $(TRACE_MPIS)))

.PHONY: traced-programs
