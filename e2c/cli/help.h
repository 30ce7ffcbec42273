/* Generates --help from the command and flag tables. */
#pragma once

#include "command.h"

#include <stdio.h>

/* Prints the help of `command`, or the program's overview if it is NULL. */
void help_print(FILE *out, const struct command *command);
