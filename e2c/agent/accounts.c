#include "accounts.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DATABASE = 64 << 20 };
enum { FIELD_NAME = 0, FIELD_ID = 2, FIELD_GID = 3, FIELD_HOME = 5, FIELD_SHELL };

static struct value *cache; /* "DATABASE:KEY" to its fields, or to null */

void accounts_clear_cache(void)
{
    value_unref(STEAL(cache));
}

static bool is_number(const char *text)
{
    return text[0] && strlen(text) <= 10 && text[strspn(text, "0123456789")] == '\0';
}

/* Returns the first line that `argv` prints, or "". */
static char *read_first_output_line(const char *const *argv)
{
    struct buffer output = {0};
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return buffer_steal(&output);
    autoclose int from = pipe_fds[0];
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, pipe_fds[1], STDOUT_FILENO);
    pid_t pid = 0;
    int failure = posix_spawnp(&pid, argv[0], &files, nullptr, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&files);
    close(pipe_fds[1]);
    for (ssize_t count = 0; (count = read_all(from, buffer_reserve(&output, 4096), 4096)) > 0;)
        buffer_resize(&output, output.length + (size_t)count);
    if (!failure)
        TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    buffer_resize(&output, strcspn(buffer_get_text(&output), "\n"));
    return buffer_steal(&output);
}

static struct value *read_database_lines(const char *database)
{
    autofree char *path = path_join("/etc", database);
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    (void)file_read(path, MAX_DATABASE, &text, &ignored);
    return text_split(buffer_get_text(&text), '\n');
}

static const char *get_field(const struct value *fields, size_t index)
{
    return value_get_text(list_get(fields, index)) ?: "";
}

static unsigned parse_id(const char *text)
{
    return (unsigned)strtoul(text, nullptr, 10);
}

static struct value *search_file(const char *database, const char *key)
{
    autovalue struct value *lines = read_database_lines(database);
    LIST_EACH (line, lines) {
        autovalue struct value *fields = text_split(value_get_text(line), ':');
        if (is_number(get_field(fields, FIELD_ID)) &&
            text_equal(key, get_field(fields, is_number(key) ? FIELD_ID : FIELD_NAME)))
            return STEAL(fields);
    }
    return nullptr;
}

static struct value *search_service(const char *database, const char *key)
{
    autofree char *line =
        read_first_output_line((const char *const[]){"getent", database, "--", key, nullptr});
    autovalue struct value *fields = text_split(line, ':');
    return is_number(get_field(fields, FIELD_ID)) ? STEAL(fields) : nullptr;
}

/* Returns the entry's fields (borrowed), or NULL. */
static const struct value *look_up_entry(const char *database, const char *key)
{
    if (!cache)
        cache = value_map();
    autofree char *cache_name = xasprintf("%s:%s", database, key);
    if (!map_get(cache, cache_name))
        map_set(cache, cache_name,
                search_file(database, key) ?: search_service(database, key) ?: value_null());
    const struct value *fields = map_get(cache, cache_name);
    return value_is(fields, VALUE_LIST) ? fields : nullptr;
}

int account_find(const char *name_or_id, struct account *out, struct error *err)
{
    const struct value *fields = look_up_entry("passwd", name_or_id);
    if (!fields && !is_number(name_or_id))
        return error_set(err, "there is no user '%s'", name_or_id);
    *out = (struct account){
        .uid = parse_id(fields ? get_field(fields, FIELD_ID) : name_or_id),
        .gid = parse_id(fields ? get_field(fields, FIELD_GID) : name_or_id),
        .name = xstrdup(fields ? get_field(fields, FIELD_NAME) : name_or_id),
        .home = xstrdup(fields ? get_field(fields, FIELD_HOME) : "/"),
        .shell =
            xstrdup(*get_field(fields, FIELD_SHELL) ? get_field(fields, FIELD_SHELL) : "/bin/sh"),
    };
    return 0;
}

void account_load_groups(struct account *account)
{
    *APPEND(account->groups, account->group_count) = account->gid;
    autofree char *line =
        read_first_output_line((const char *const[]){"id", "-G", "--", account->name, nullptr});
    autovalue struct value *ids = text_split(line, ' ');
    LIST_EACH (id, ids) {
        if (is_number(value_get_text(id)) && parse_id(value_get_text(id)) != account->gid)
            *APPEND(account->groups, account->group_count) = parse_id(value_get_text(id));
    }
}

void account_clear(struct account *account)
{
    free(account->name);
    free(account->home);
    free(account->shell);
    free(account->groups);
    *account = (struct account){0};
}

int group_find(const char *name_or_id, gid_t *gid, struct error *err)
{
    const struct value *fields =
        is_number(name_or_id) ? nullptr : look_up_entry("group", name_or_id);
    if (!fields && !is_number(name_or_id))
        return error_set(err, "there is no group '%s'", name_or_id);
    *gid = parse_id(fields ? get_field(fields, FIELD_ID) : name_or_id);
    return 0;
}

static char *get_name_by_id(const char *database, unsigned id)
{
    autofree char *key = xasprintf("%u", id);
    return xstrdup(value_get_text(list_get(look_up_entry(database, key), FIELD_NAME)));
}

char *account_get_name(uid_t uid)
{
    return get_name_by_id("passwd", uid);
}

char *group_get_name(gid_t gid)
{
    return get_name_by_id("group", gid);
}
