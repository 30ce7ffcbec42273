/* e2c's own SSH connections that start at a node, which are exempt from shaping. */
#pragma once

#include "e2c/network/config.h"

struct login_table {
    struct login_list {
        struct ssh_login *items;
        size_t count;
    } *by_node; /* the logins that may have an end on the node */
    size_t node_count;
    struct value *addresses; /* owns the logins' strings */
};

/* Fills the zeroed `table`, which must be cleared also on failure. */
[[nodiscard]] int login_table_collect(struct login_table *table, const struct plan *plan,
                                      struct error *err);
void login_table_clear(struct login_table *table);
#define autologins [[gnu::cleanup(login_table_clear)]]
