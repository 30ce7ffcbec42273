/* User and group lookup. A static program cannot use NSS, so these read /etc/passwd and /etc/group,
 * and fall back to getent(1). */
#pragma once

#include "e2c/base/error.h"

#include <sys/types.h>

struct account {
    uid_t uid;
    gid_t gid;
    char *name;
    char *home;
    char *shell;
    gid_t *groups; /* only after account_load_groups() */
    size_t group_count;
};

/* Fills `out` for the user `name_or_id`. A number without an account is accepted as a bare id. */
[[nodiscard]] int account_find(const char *name_or_id, struct account *out, struct error *err);
void account_load_groups(struct account *account);
void account_clear(struct account *account);
#define autoaccount [[gnu::cleanup(account_clear)]]

[[nodiscard]] int group_find(const char *name_or_id, gid_t *gid, struct error *err);

/* Both return NULL for an id without a name. */
char *account_get_name(uid_t uid);
char *group_get_name(gid_t gid);

/* Clears the lookup cache. A worker calls it for each request. */
void accounts_clear_cache(void);
