/* The values of --validate. */
#pragma once

/* sweep.json stores these numbers. */
enum validation { VALIDATE_QUICK, VALIDATE_FULL, VALIDATE_NONE, VALIDATION_COUNT };

const char *validation_name(enum validation validation); /* "quick", "full" or "none" */
[[nodiscard]] bool validation_parse(const char *name, enum validation *validation);
