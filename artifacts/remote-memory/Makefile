CFLAGS ?= -O2 -g

build/remote-memory: $(wildcard *.c) remote_memory.h
	mkdir -p build
	$(CC) $(CFLAGS) -Wall -Wextra -pthread -o $@ $(filter %.c,$^) -lrdmacm -libverbs
