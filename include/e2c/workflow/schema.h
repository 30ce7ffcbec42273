/* Returns the JSON Schema of workflow.yaml, generated from the parser's tables. */
#pragma once

#include "e2c/base/value.h"

NEVER_NULL struct value *workflow_build_schema(void);
