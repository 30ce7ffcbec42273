#include "e2c/protocol/endpoint.h"

#include "e2c/base/text.h"

static const struct text_field {
    const char *key;
    size_t offset;
} text_fields[] = {
    {"path", offsetof(struct endpoint, socket_path)},
    {"host", offsetof(struct endpoint, ssh.host)},
    {"user", offsetof(struct endpoint, ssh.user)},
    {"config", offsetof(struct endpoint, ssh.config_path)},
    {"gateway", offsetof(struct endpoint, ssh.gateway)},
    {"identity", offsetof(struct endpoint, ssh.identity_path)},
    {"known_hosts", offsetof(struct endpoint, ssh.known_hosts_path)},
    {"name", offsetof(struct endpoint, ssh.agent_name)},
};

static const struct {
    const char *via;
    const char *required_key;
} stored_kinds[] = {
    [ENDPOINT_SOCKET] = {"socket", "path"},
    [ENDPOINT_SSH] = {"ssh", "host"},
    [ENDPOINT_RELAY] = {"child", "argv"},
};

static const char **get_text_field(const struct endpoint *endpoint, size_t index)
{
    return (const char **)((const char *)endpoint + text_fields[index].offset);
}

struct endpoint *endpoint_copy(const struct endpoint *endpoint)
{
    struct endpoint *copy = xmalloc(sizeof *copy);
    *copy = *endpoint;
    for (size_t i = 0; i < ARRAY_LEN(text_fields); i++)
        *get_text_field(copy, i) = xstrdup(*get_text_field(endpoint, i));
    copy->child.argv = value_ref(endpoint->child.argv);
    copy->child.absent_agent_messages = value_ref(endpoint->child.absent_agent_messages);
    return copy;
}

void endpoint_destroy(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    for (size_t i = 0; i < ARRAY_LEN(text_fields); i++)
        free((char *)*get_text_field(endpoint, i));
    value_unref((struct value *)endpoint->child.argv);
    value_unref((struct value *)endpoint->child.absent_agent_messages);
    free(endpoint);
}

struct value *endpoint_to_value(const struct endpoint *endpoint)
{
    if (!endpoint || endpoint->kind >= ARRAY_LEN(stored_kinds))
        return nullptr;
    struct value *map = MAP({"via", value_string(stored_kinds[endpoint->kind].via)},
                            {"argv", value_ref(endpoint->child.argv)},
                            {"gone_if_said", value_ref(endpoint->child.absent_agent_messages)});
    for (size_t i = 0; i < ARRAY_LEN(text_fields); i++)
        map_set(map, text_fields[i].key, value_string(*get_text_field(endpoint, i)));
    return map;
}

static bool is_argument_vector(const struct value *argv)
{
    LIST_EACH (argument, argv) {
        if (!value_get_text(argument))
            return false;
    }
    return list_get(argv, 0) != nullptr;
}

struct endpoint *endpoint_from_value(const struct value *map, struct error *err)
{
    const char *via = map_get_text(map, "via") ?: "";
    size_t kind = 0;
    while (kind < ARRAY_LEN(stored_kinds) && !text_equal(via, stored_kinds[kind].via))
        kind++;
    if (kind == ARRAY_LEN(stored_kinds)) {
        error_set(err, "unknown transport '%s'", via);
        return nullptr;
    }
    const char *required_key = stored_kinds[kind].required_key;
    if (kind == ENDPOINT_RELAY ? !is_argument_vector(map_get(map, required_key))
                               : !map_get_text(map, required_key)) {
        error_set(err, "the %s endpoint has no valid '%s'", via, required_key);
        return nullptr;
    }
    struct endpoint endpoint = {.kind = kind,
                                .child = {.argv = map_get(map, "argv"),
                                          .absent_agent_messages = map_get(map, "gone_if_said")}};
    for (size_t i = 0; i < ARRAY_LEN(text_fields); i++)
        *get_text_field(&endpoint, i) = map_get_text(map, text_fields[i].key);
    return endpoint_copy(&endpoint);
}
