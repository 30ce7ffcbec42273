/* Parses the text files of /proc and /sys. A missing number is NAN. */
#pragma once

#include "e2c/base/buffer.h"

/* Reads `path` into `text` and returns its content, or NULL. Missing files are common here, so no
 * error is set. */
char *kernel_text_read(const char *path, struct buffer *text);

/* Parses `count` consecutive numbers from one line at `text` into `numbers`. */
void numbers_read(const char *text, double *numbers, size_t count);

/* Returns the number after `key`, which must start a word of `text`. `text` may be NULL. */
double parse_number_after(const char *text, const char *key);
