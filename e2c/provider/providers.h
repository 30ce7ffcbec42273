/* Declares the registered providers. */
#pragma once

#include "e2c/provider/provider.h"

#define PROVIDER(name) extern const struct provider name##_provider;
#define UNSUPPORTED(name)
#include "e2c/scenario/testbeds.def"
