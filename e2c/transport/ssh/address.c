#include "e2c/base/text.h"
#include "e2c/transport/ssh.h"

#include <ctype.h>
#include <string.h>

/* Names are used in ProxyCommand lines and in paths, so shell metacharacters are rejected. */
static bool is_plain_word(const char *word, const char *punctuation)
{
    if (word[0] == '\0' || word[0] == '-')
        return false;
    for (const char *c = word; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(punctuation, *c))
            return false;
    return true;
}

bool ssh_user_is_valid(const char *user)
{
    return is_plain_word(user, "._-@+");
}

[[nodiscard]] static int parse_port(const char *text, int *port, struct error *err)
{
    char *end = nullptr;
    long number = strtol(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || number < 1 || number > 65535)
        return error_set(err, "the port must be a number from 1 to 65535");
    *port = (int)number;
    return 0;
}

[[nodiscard]] static int parse_host_and_port(const char *text, struct ssh_address *address,
                                             struct error *err)
{
    if (text[0] == '[') {
        const char *bracket = strchr(text, ']');
        if (!bracket || (bracket[1] && bracket[1] != ':'))
            return error_set(err, "square brackets are allowed only around an IPv6 address");
        address->host = xstrndup(text + 1, (size_t)(bracket - text - 1));
        return bracket[1] ? parse_port(bracket + 2, &address->port, err) : 0;
    }
    const char *colon = strchr(text, ':');
    if (!colon || strchr(colon + 1, ':')) {
        address->host = xstrdup(text);
        return 0;
    }
    address->host = xstrndup(text, (size_t)(colon - text));
    return parse_port(colon + 1, &address->port, err);
}

[[nodiscard]] static int parse_parts(const char *text, struct ssh_address *address,
                                     struct error *err)
{
    const char *at_sign = strrchr(text, '@');
    if (at_sign) {
        address->user = xstrndup(text, (size_t)(at_sign - text));
        if (!ssh_user_is_valid(address->user))
            return error_set(err, "invalid user name before the @");
    }
    if (parse_host_and_port(at_sign ? at_sign + 1 : text, address, err) < 0)
        return -1;
    if (text_starts_with(address->host, ".") || !is_plain_word(address->host, "._-:%+"))
        return error_set(err, "invalid host name: expected letters, digits, dots and dashes");
    return 0;
}

int ssh_address_parse(const char *text, struct ssh_address *address, struct error *err)
{
    const char *scheme = "ssh://";
    *address = (struct ssh_address){0};
    if (parse_parts(text + (text_starts_with(text, scheme) ? strlen(scheme) : 0), address, err) ==
        0)
        return 0;
    ssh_address_clear(address);
    error_hint(err, "write [user@]host[:port], such as me@n2.example.org:2222");
    return error_wrap(err, "'%s' is not an SSH address", text);
}

void ssh_address_clear(struct ssh_address *address)
{
    free(address->user);
    free(address->host);
    *address = (struct ssh_address){0};
}
