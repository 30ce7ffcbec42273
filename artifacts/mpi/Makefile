MPICC ?= mpicc

pingpong: pingpong.c summary.h lib/libsummary.so
	$(MPICC) -O2 -o $@ $< -Llib -lsummary

lib/libsummary.so: summary.c summary.h
	mkdir -p lib
	$(CC) -O2 -shared -fPIC -o $@ $<
