#include "known_hosts.h"

#include "prompt.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <nettle/hmac.h>
#include <string.h>
#include <sys/random.h>

enum { FILE_LIMIT = 64 << 20 };

#define HASH_MARK "|1|"

/* The host key that a server presented. */
struct presented_key {
    const char *name;
    const char *type;
    const char *key; /* in base64 */
    const char *fingerprint;
};

static char *format_host_name(const struct route *route)
{
    const char *alias = config_get_text(route->settings, "hostkeyalias");
    if (alias)
        return text_to_lower(alias);
    autofree char *host = text_to_lower(route->hostname);
    return route->port == 22 ? STEAL(host) : xasprintf("[%s]:%d", host, route->port);
}

/* New keys are added to the first file. */
static struct value *list_user_files(const struct route *route)
{
    static const char *const defaults[] = {"~/.ssh/known_hosts", "~/.ssh/known_hosts2", nullptr};
    if (route->known_hosts_file)
        return LIST(value_string(route->known_hosts_file));
    return config_get_paths(route->settings, "userknownhostsfile", defaults);
}

static char *hash_name(const char *name, const void *salt, size_t salt_length)
{
    uint8_t hash[SHA1_DIGEST_SIZE];
    struct hmac_sha1_ctx hmac;
    hmac_sha1_set_key(&hmac, salt_length, salt);
    hmac_sha1_update(&hmac, strlen(name), (const uint8_t *)name);
    hmac_sha1_digest(&hmac, sizeof hash, hash);

    struct buffer out = {0};
    buffer_add_text(&out, HASH_MARK);
    base64_add_encoded(&out, salt, salt_length);
    buffer_add_char(&out, '|');
    base64_add_encoded(&out, hash, sizeof hash);
    return buffer_steal(&out);
}

static bool names_include(const char *names, const char *name)
{
    if (!text_starts_with(names, HASH_MARK)) {
        autovalue struct value *patterns = text_split(names, ',');
        return patterns_match(patterns, name);
    }
    const char *encoded = names + strlen(HASH_MARK);
    autobuffer struct buffer salt = {0};
    autoerror struct error ignored = {0};
    if (base64_add_decoded(&salt, encoded, strcspn(encoded, "|"), &ignored) < 0)
        return false;
    autofree char *hashed = hash_name(name, buffer_get_text(&salt), salt.length);
    return text_equal(hashed, names);
}

static void find_in_line(char *line, const char *name, struct source_location location,
                         struct value *entries)
{
    const char *blanks = " \t\r";
    char *rest = nullptr;
    const char *names = strtok_r(line, blanks, &rest);
    const char *marker = names && names[0] == '@' ? names : nullptr;
    if (marker)
        names = strtok_r(nullptr, blanks, &rest);
    const char *type = names ? strtok_r(nullptr, blanks, &rest) : nullptr;
    const char *key = type ? strtok_r(nullptr, blanks, &rest) : nullptr;
    if (!key || names[0] == '#' || !names_include(names, name))
        return;
    struct value *entry = MAP({"marker", value_string(marker)}, {"type", value_string(type)},
                              {"key", value_string(key)});
    entry->location = location;
    list_add(entries, entry);
}

static void find_in_files(const struct value *paths, const char *name, struct value *entries)
{
    LIST_EACH (path, paths) {
        autobuffer struct buffer content = {0};
        autoerror struct error ignored = {0};
        if (file_read(value_get_text(path), FILE_LIMIT, &content, &ignored) < 0)
            continue;
        struct source_location location = {.file = text_intern(value_get_text(path))};
        for (char *rest = content.data, *line; (line = strsep(&rest, "\n"));) {
            location.line++;
            find_in_line(line, name, location, entries);
        }
    }
}

struct value *known_hosts_find(const struct route *route)
{
    static const char *const defaults[] = {"/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2",
                                           nullptr};
    autofree char *name = format_host_name(route);
    autovalue struct value *user_paths = list_user_files(route);
    autovalue struct value *global_paths =
        config_get_paths(route->settings, "globalknownhostsfile", defaults);
    struct value *entries = value_list();
    find_in_files(user_paths, name, entries);
    if (!route->known_hosts_file)
        find_in_files(global_paths, name, entries);
    return entries;
}

/* Returns the first entry with `marker` (NULL for none) whose `field`, if given, equals `text`. */
static const struct value *find_entry(const struct value *entries, const char *marker,
                                      const char *field, const char *text)
{
    LIST_EACH (entry, entries) {
        const char *entry_marker = map_get_text(entry, "marker");
        if ((marker ? text_equal(marker, entry_marker) : !entry_marker) &&
            (!field || text_equal(map_get_text(entry, field), text)))
            return entry;
    }
    return nullptr;
}

struct value *known_hosts_prefer(const struct value *entries, const struct value *algorithms)
{
    struct value *ordered = value_list();
    size_t preferred = 0;
    LIST_EACH (item, algorithms) {
        const char *algorithm = value_get_text(item);
        const char *type = text_starts_with(algorithm, "rsa-sha2-") ? "ssh-rsa" : algorithm;
        bool is_known = find_entry(entries, nullptr, "type", type);
        list_insert(ordered, is_known ? preferred++ : value_get_count(ordered), value_ref(item));
    }
    return ordered;
}

[[nodiscard]] static int append_line(const char *path, const char *line, struct error *err)
{
    autofree char *directory = path_get_parent(path);
    if (directory_create(directory, 0700, err) < 0)
        return -1;
    autobuffer struct buffer content = {0};
    autoclose int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "cannot write %s", path);
    if (file_read(path, FILE_LIMIT, &content, err) < 0)
        return -1;
    bool ends_line = content.length == 0 || content.data[content.length - 1] == '\n';
    autofree char *text = xasprintf("%s%s\n", ends_line ? "" : "\n", line);
    return write_all(fd, text, strlen(text)) < 0 ? error_errno(err, "cannot write %s", path) : 0;
}

static void record_host_key(const struct route *route, const struct presented_key *presented)
{
    autovalue struct value *files = list_user_files(route);
    const char *path = value_get_text(list_get(files, 0));
    if (!path || text_equal(path, "/dev/null"))
        return;
    uint8_t salt[SHA1_DIGEST_SIZE];
    bool hashes_names = config_equals(route->settings, "hashknownhosts", "yes") &&
                        getrandom(salt, sizeof salt, 0) == sizeof salt;
    autofree char *name =
        hashes_names ? hash_name(presented->name, salt, sizeof salt) : xstrdup(presented->name);
    autofree char *line = xasprintf("%s %s %s", name, presented->type, presented->key);
    autoerror struct error err = {0};
    if (append_line(path, line, &err) < 0)
        event_warning("the key of %s was not recorded: %s", presented->name, err.message);
    else
        event_debug("added the key of %s (%s) to %s", presented->name, presented->fingerprint,
                    path);
}

static bool checks_are_off(const struct route *route)
{
    return !route->known_hosts_file &&
           (config_equals(route->settings, "stricthostkeychecking", "no") ||
            config_equals(route->settings, "stricthostkeychecking", "off"));
}

static bool confirm_new_key(const struct route *route, const struct presented_key *presented)
{
    static enum { ASK, TRUST_ALL, TRUST_NONE } policy;
    if (policy != ASK)
        return policy == TRUST_ALL && !config_equals(route->settings, "batchmode", "yes");
    autofree char *question = xasprintf(
        "%s is not a known host. Its %s key is %s.\r\nTrust it? (yes, no, or all new hosts) ",
        presented->name, presented->type, presented->fingerprint);
    autofree char *typed = prompt_read_answer(route, false, question);
    if (!typed)
        return false;
    autofree char *answer = text_to_lower(typed);
    if (text_equal(answer, "yes") || text_equal(answer, "y"))
        return true;
    policy = text_equal(answer, "all") ? TRUST_ALL : TRUST_NONE;
    return policy == TRUST_ALL;
}

[[nodiscard]] static int verify_new_key(const struct route *route, const struct value *entries,
                                        const struct presented_key *presented, struct error *err)
{
    const char *keyword = "stricthostkeychecking";
    bool may_prompt = !config_get_text(route->settings, keyword) ||
                      config_equals(route->settings, keyword, "ask");
    if (route->known_hosts_file || checks_are_off(route) ||
        config_equals(route->settings, keyword, "accept-new") ||
        (may_prompt && confirm_new_key(route, presented))) {
        record_host_key(route, presented);
        return 0;
    }
    error_set(err, "the host key of %s is not known (%s %s)", presented->name, presented->type,
              presented->fingerprint);
    if (find_entry(entries, "@cert-authority", nullptr, nullptr))
        return error_hint(err, "e2c cannot check host certificates: add the plain key to "
                               "known_hosts, as ssh-keyscan prints it");
    return error_hint(err, "log in once with ssh and check the fingerprint, or put "
                           "'StrictHostKeyChecking accept-new' in ssh_config");
}

[[nodiscard]] static int verify_host_key(const struct route *route, const struct value *entries,
                                         const struct presented_key *presented, struct error *err)
{
    const struct value *revoked = find_entry(entries, "@revoked", "key", presented->key);
    if (revoked) {
        error_at(err, revoked->location, "the host key of %s is revoked (%s)", presented->name,
                 presented->fingerprint);
        return error_hint(err, "the machine needs a new host key: tell its administrator");
    }
    if (find_entry(entries, nullptr, "key", presented->key))
        return 0;
    const struct value *other = find_entry(entries, nullptr, nullptr, nullptr);
    if (!other)
        return verify_new_key(route, entries, presented, err);
    if (checks_are_off(route)) {
        event_warning("the host key of %s has changed; continuing, as StrictHostKeyChecking is off",
                      presented->name);
        return 0;
    }
    error_at(err, other->location, "the host key of %s has changed (it is now %s %s)",
             presented->name, presented->type, presented->fingerprint);
    autofree char *file = shell_quote(other->location.file);
    autofree char *name = shell_quote(presented->name);
    return error_hint(err,
                      "someone may be intercepting the connection. If the machine was "
                      "reinstalled, run: ssh-keygen -f %s -R %s",
                      file, name);
}

int known_hosts_check(const struct route *route, const struct value *entries, ssh_key key,
                      struct error *err)
{
    autofree char *encoded = nullptr;
    autofree unsigned char *hash = nullptr;
    size_t hash_length = 0;
    if (ssh_pki_export_pubkey_base64(key, &encoded) != SSH_OK ||
        ssh_get_publickey_hash(key, SSH_PUBLICKEY_HASH_SHA256, &hash, &hash_length) != SSH_OK)
        return error_set(err, "cannot read the server's host key");
    autofree char *fingerprint =
        ssh_get_fingerprint_hash(SSH_PUBLICKEY_HASH_SHA256, hash, hash_length);
    autofree char *name = format_host_name(route);
    struct presented_key presented = {name, ssh_key_type_to_char(ssh_key_type(key)), encoded,
                                      fingerprint};
    return verify_host_key(route, entries, &presented, err);
}
