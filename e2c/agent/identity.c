#include "identity.h"

#include "e2c/base/text.h"

#include <grp.h>
#include <unistd.h>

static struct account default_account;
static struct account named_account;

[[nodiscard]] static int load_account(const char *name, struct account *account, struct error *err)
{
    account_clear(account);
    if (account_find(name, account, err) < 0)
        return -1;
    if (account->uid == geteuid())
        return 0;
    if (geteuid() != 0) {
        error_set(err, "cannot become %s: e2c does not have root on this node", name);
        return error_hint(err, "log in as root, or as a user with passwordless sudo");
    }
    account_load_groups(account);
    return 0;
}

int identity_set_default(const char *name, struct error *err)
{
    return load_account(name, &default_account, err);
}

const char *identity_get_home(void)
{
    return default_account.home ?: getenv("HOME") ?: "/";
}

int identity_resolve(const char *name, const struct account **account, struct error *err)
{
    const struct account *selected = &default_account;
    if (name && !text_equal(name, default_account.name)) {
        if (load_account(name, &named_account, err) < 0)
            return -1;
        selected = &named_account;
    }
    *account = selected->name && selected->uid != geteuid() ? selected : nullptr;
    return 0;
}

struct value *identity_get_variables(const struct account *account)
{
    if (!account)
        return value_map();
    return MAP({"HOME", value_string(account->home)}, {"USER", value_string(account->name)},
               {"LOGNAME", value_string(account->name)}, {"SHELL", value_string(account->shell)});
}

int identity_switch(const struct account *account)
{
    if (setgroups(account->group_count, account->groups) < 0 || setgid(account->gid) < 0)
        return -1;
    return setuid(account->uid);
}
