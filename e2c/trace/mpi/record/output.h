/* The destination of the trace file. */
#pragma once

#include "e2c/base/buffer.h"

/* Reads the destination from the environment, before the program can change that or its working
 * directory. Returns whether this process can write there. */
bool output_prepare(void);

const char *output_get_directory(void);

/* Writes `trace` atomically. On failure, tries a temporary directory and prints a message. */
void output_save(const struct buffer *trace);
