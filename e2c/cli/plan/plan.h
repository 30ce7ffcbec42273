/* The two output formats of `plan`. `tasks` is the list from workflow_describe(), each task with
 * its app_conf if it has one. `requests` are the providers' described requests, each with its
 * testbed. */
#pragma once

#include "e2c/plan/plan.h"

void plan_print_text(const struct plan *plan, const struct value *requests,
                     const struct value *tasks);
void plan_print_json(const struct plan *plan, const struct value *requests,
                     const struct value *tasks);
