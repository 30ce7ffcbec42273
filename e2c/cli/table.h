/* Prints aligned text tables to standard output. */
#pragma once

#include "e2c/base/value.h"

/* `rows` is a list of lists; the first holds the headings. Cells are escaped and limited to one
 * line. Each row is indented by `indent` spaces. */
void table_print(const struct value *rows, int indent);
