#include "layout.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/provider/visibility.h"

#include <stdio.h>
#include <string.h>

struct node_identity layout_get_identity(size_t index)
{
    /* Rows of 250 keep addresses readable and avoid .0 and .255. */
    uint8_t row = (uint8_t)(index / 250);
    uint8_t column = (uint8_t)(index % 250 + 1);
    struct node_identity identity = {.mac = {0x02, 0, 10, 42, row, column}};
    snprintf(identity.name, sizeof identity.name, "node%zu", index);
    snprintf(identity.address, sizeof identity.address, "10.42.%u.%u", row, column);
    if (row == 0)
        snprintf(identity.address6, sizeof identity.address6, "fd42:e2c::%u", column);
    else
        snprintf(identity.address6, sizeof identity.address6, "fd42:e2c::%u:%u", row, column);
    return identity;
}

/* A plain name gives IPv4 alone: resolvers prefer IPv6, on which many servers do not listen. */
static struct value *format_hosts_file(const size_t *indexes, size_t count, bool has_ipv6)
{
    struct buffer text = {0};
    buffer_add_text(&text, "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n");
    for (size_t i = 0; i < count; i++) {
        struct node_identity node = layout_get_identity(indexes[i]);
        buffer_printf(&text, "%s %s\n", node.address, node.name);
        if (has_ipv6)
            buffer_printf(&text, "%s %s-ip6\n", node.address6, node.name);
    }
    return value_from_buffer(&text);
}

/* Returns a shadow line for each name in `accounts`, without a password but not locked, since sshd
 * rejects locked accounts. */
static struct value *format_shadow_file(const char *accounts, const char *fields)
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer content = {0};
    (void)file_read(accounts, 64 << 20, &content, &ignored);
    autovalue struct value *lines = text_split(buffer_get_text(&content), '\n');
    struct buffer text = {0};
    LIST_EACH (line, lines) {
        const char *colon = strchr(value_get_text(line), ':');
        if (colon)
            buffer_printf(&text, "%.*s:*:%s\n", (int)(colon - value_get_text(line)),
                          value_get_text(line), fields);
    }
    return value_from_buffer(&text);
}

static struct value *create_file_entry(const char *path, struct value *text, int mode)
{
    return MAP({"path", value_string(path)}, {"text", text}, {"mode", value_int(mode)});
}

struct value *layout_generate_files(const size_t *indexes, size_t count, bool has_ipv6)
{
    /* The machine's sudoers is unreadable for an ordinary user, and workflows use sudo even as
     * root. */
    static const char sudoers[] = "root ALL=(ALL:ALL) NOPASSWD:SETENV: ALL\n";
    return LIST(create_file_entry("/etc/sudoers", value_string(sudoers), 0440),
                create_file_entry("/etc/hosts", format_hosts_file(indexes, count, has_ipv6), 0644),
                create_file_entry("/etc/hostname", value_string(""), 0644),
                create_file_entry("/etc/resolv.conf",
                                  value_string("# No name server is reachable.\n"), 0644),
                create_file_entry("/etc/shadow",
                                  format_shadow_file("/etc/passwd", "19000:0:99999:7:::"), 0600),
                create_file_entry("/etc/gshadow", format_shadow_file("/etc/group", ":"), 0600));
}

bool layout_is_hidden_path(const struct value *private_directories, const char *path)
{
    static const char *const special[] = {"/dev", "/proc", "/run", "/sys"};
    for (size_t i = 0; i < ARRAY_LEN(special); i++) {
        if (path_is_within(path, special[i]))
            return true;
    }
    MAP_EACH (directory, private_directories) {
        if (path_is_within(path, value_get_text(directory->key)))
            return true;
    }
    return false;
}

static void add_private_directory(struct value *directories, const char *path, int mode)
{
    autofree char *resolved = realpath(path, nullptr);
    if (!layout_is_hidden_path(directories, resolved ?: path))
        map_set(directories, resolved ?: path, value_int(mode));
}

struct value *layout_list_private_directories(const char *lease_directory)
{
    struct value *directories = value_map();
    add_private_directory(directories, "/tmp", 01777);
    add_private_directory(directories, "/var/tmp", 01777);
    add_private_directory(directories, "/root", 0700);
    autovalue struct value *hidden = text_split(getenv(HIDDEN_DIRECTORIES_VARIABLE) ?: "", '\n');
    LIST_EACH (directory, hidden) {
        if (path_is_directory(value_get_text(directory)))
            add_private_directory(directories, value_get_text(directory), 0755);
    }
    add_private_directory(directories, lease_directory, 0700);
    return directories;
}

bool layout_is_confined(void)
{
    return text_equal(getenv(CONFINED_VARIABLE), "1");
}

struct value *layout_list_visible_directories(const struct value *input_directories)
{
    struct value *directories = value_copy(input_directories);
    autovalue struct value *lines = text_split(getenv(SHARED_DIRECTORIES_VARIABLE) ?: "", '\n');
    LIST_EACH (line, lines) {
        if (line->string.length > 0)
            list_add(directories, value_ref(line));
    }
    return directories;
}

/* `system_directories` is NULL unless nodes are confined. */
static bool is_visible(const char *path, const struct value *private_directories,
                       const struct value *input_directories,
                       const struct value *system_directories)
{
    autofree char *resolved = path[0] == '/' ? realpath(path, nullptr) : nullptr;
    if (!resolved)
        return false;
    if (path_is_within_any(path, input_directories))
        return true;
    if (system_directories && !path_is_within_any(resolved, system_directories))
        return false;
    return !layout_is_hidden_path(private_directories, path) &&
           !layout_is_hidden_path(private_directories, resolved);
}

/* Returns the user's PATH without the directories that nodes cannot see, followed by root's default
 * directories. */
static char *build_search_path(const struct value *private_directories,
                               const struct value *input_directories)
{
    static const char *const default_directories[] = {
        "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"};
    autovalue struct value *user_path = text_split(getenv("PATH") ?: "", ':');
    autovalue struct value *path_entries = value_list();
    autovalue struct value *visible = layout_list_visible_directories(input_directories);
    autovalue struct value *system_directories =
        layout_is_confined() ? visibility_list_system_directories() : nullptr;
    LIST_EACH (directory, user_path) {
        const char *path = value_get_text(directory);
        if (!list_has_text(path_entries, path) &&
            is_visible(path, private_directories, visible, system_directories))
            list_add(path_entries, value_ref(directory));
    }
    for (size_t i = 0, local = 0; i < ARRAY_LEN(default_directories); i++) {
        /* Programs that a task installs in /usr/local must take precedence. */
        if (!list_has_text(path_entries, default_directories[i]))
            list_insert(path_entries, i < 2 ? local++ : value_get_count(path_entries),
                        value_string(default_directories[i]));
    }
    return text_join(path_entries, ":");
}

struct value *layout_build_environment(const struct value *private_directories,
                                       const struct value *input_directories)
{
    autofree char *path = build_search_path(private_directories, input_directories);
    const char *zone = getenv("TZ");
    return LIST(value_printf("PATH=%s", path), value_string("HOME=/root"),
                value_string("USER=root"), value_string("LOGNAME=root"),
                value_printf("SHELL=%s", path_exists("/bin/bash") ? "/bin/bash" : "/bin/sh"),
                value_printf("LANG=%s", getenv("LANG") ?: "C.UTF-8"),
                zone ? value_printf("TZ=%s", zone) : nullptr);
}
