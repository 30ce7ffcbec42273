/* Stores a run's secrets for later commands: `archive` must find values that came from --set, the
 * environment or a lookup, even after SIGKILL. They are encrypted with a key in the user's state
 * directory, so a result directory alone reveals nothing. */
#pragma once

#include "e2c/base/error.h"

#define SECRET_STORE_NAME "provenance/secrets.encrypted"

/* Registers the secrets stored in the result or sweep directory `store`, if any. Fails if one
 * cannot be decrypted, after registering the others. */
[[nodiscard]] int secret_store_load(const char *store, struct error *err);

/* Loads `store`, then appends each newly registered secret to it before the secret can be used. */
void secret_store_attach(const char *store);

/* Fails if a secret could not be appended since the last attach. */
[[nodiscard]] int secret_store_check(struct error *err);
