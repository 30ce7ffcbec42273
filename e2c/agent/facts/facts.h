#pragma once

#include "e2c/base/value.h"

/* Returns the first line of the small file `path`, or NULL. */
char *read_first_line(const char *path);

/* Returns the lines of the small file `path`; an empty list if it cannot be read. */
NEVER_NULL struct value *read_file_lines(const char *path);

/* Returns the lines "key SEPARATOR value" of the small file `path` as a map. */
NEVER_NULL struct value *read_key_value_file(const char *path, char separator);

NEVER_NULL struct value *get_distribution_facts(void);
NEVER_NULL struct value *get_processor_facts(void);

/* The cores and the memory that this process may use. */
int64_t count_cores(void);
int64_t get_usable_memory(void);

/* Adds to `facts` one fact per device, and the addresses. `address`, which may be NULL, selects the
 * default one if there is no default route. */
void add_network_facts(struct value *facts, const char *address);
