/* Selects the account that a request runs as. */
#pragma once

#include "accounts.h"
#include "e2c/base/value.h"

/* Makes `name` the account of requests that name no user. */
[[nodiscard]] int identity_set_default(const char *name, struct error *err);

/* Returns the home directory of that account, or else the agent's. */
NEVER_NULL const char *identity_get_home(void);

/* Sets `*account` (borrowed until the next call) to the account that a request for user `name` must
 * switch to, or to NULL if it is the agent's own. A NULL `name` means the default account. */
[[nodiscard]] int identity_resolve(const char *name, const struct account **account,
                                   struct error *err);

/* Returns HOME, USER, LOGNAME and SHELL for `account`; an empty map if it is NULL. */
NEVER_NULL struct value *identity_get_variables(const struct account *account);

/* Permanently switches the process to `account`, using only system calls. Sets errno on failure. */
[[nodiscard]] int identity_switch(const struct account *account);
