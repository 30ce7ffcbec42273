/* The `services` actions for plugin authors. */
#pragma once

#include "e2c/base/value.h"

/* `directory` is a scenario directory, or NULL. Returns the exit status, or -1. */
typedef int services_action(const char *name, const char *directory, const struct value *flags,
                            struct error *err);

services_action services_show, services_new;
