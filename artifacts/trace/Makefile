MPICC ?= mpicc

build/solver: solver.c
	mkdir -p build
	$(MPICC) -O2 -o $@ $<
