/* Functions on a stored result directory that the files of record/ share. */
#pragma once

#include "e2c/record/record.h"

[[nodiscard]] int result_write(const char *directory, const struct value *run, struct error *err);

/* Overwrites the status "running" with "failed" in place, which also works on a full disk. */
void result_mark_failed(const char *directory);
