/* A program started for a request, and the forwarding of its input and output. */
#pragma once

#include "e2c/protocol/queue.h"
#include "request.h"

struct program {
    pid_t pid;
    bool has_exited;
    int rc;        /* its exit status, or minus the signal */
    int orphan_rc; /* likewise, for the first of its orphans that failed */
    int input;
    int outputs[2];
    /* The pipes' write ends, held until it exits, so that the exit wakes the worker only once. */
    int output_writers[2];
    int exits; /* readable when a child has exited */
    bool is_terminal;
    struct queue pending_input;
    struct request *input_source; /* while input is streamed from the controller */
};

#define PROGRAM_INIT {.input = -1, .outputs = {-1, -1}, .output_writers = {-1, -1}, .exits = -1}

/* Starts `program` with `args`. Returns 1 if it started, 0 with `*skipped` set to the argument that
 * made it unnecessary, or -1. */
[[nodiscard]] int program_start(struct program *program, struct request *request,
                                const struct exec_request *args, const char **skipped,
                                struct error *err);

/* Receives a chunk of output; `stream` is 1 or 2. */
typedef int output_sink(void *context, int stream, const char *bytes, size_t length,
                        struct error *err);

/* Forwards input and output until `program` has exited and all its output was passed to `sink`.
 * Returns 1 then, 0 at `deadline`, or -1. */
[[nodiscard]] int program_follow(struct program *program, double deadline, output_sink *sink,
                                 void *context, struct error *err);

/* Reaps this process's exited children, and returns true if any child is left. */
bool program_reap_children(struct program *program);

/* Waits for the program's orphans to exit, and discards their output so that they neither block nor
 * get SIGPIPE. */
void program_wait_for_orphans(struct program *program);

void program_clear(struct program *program);
#define autoprogram [[gnu::cleanup(program_clear)]]
