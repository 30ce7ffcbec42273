#include "play.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/loop/process.h"

#include <ctype.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each fork is a Python process of about 50 MB. */
enum { FORK_LIMIT = 32, MAX_ERROR_BYTES = 2000 };

#define INTERPRETER "ansible_python_interpreter"

/* Prefix of the play's own files, since the directory also has links to the user's. */
#define FILE_PREFIX ".e2c-"

static char *get_play_file_path(const struct ansible_play *play, const char *name)
{
    return xasprintf("%s/" FILE_PREFIX "%s", play->directory, name);
}

/* Ansible searches for sources, library/ and collections/ next to the playbook. */
static void link_search_directories(const struct ansible_play *play)
{
    static const char *const hidden[] = {"host_vars", "group_vars", nullptr};
    LIST_EACH (directory, play->search_directories) {
        autoerror struct error ignored = {0};
        autofree char *absolute = path_resolve(value_get_text(directory), &ignored);
        autovalue struct value *names = absolute ? directory_list(absolute, &ignored) : nullptr;
        LIST_EACH (name, names) {
            if (text_is_one_of(value_get_text(name), hidden) ||
                text_starts_with(value_get_text(name), FILE_PREFIX))
                continue;
            autofree char *target = path_join(absolute, value_get_text(name));
            autofree char *link = path_join(play->directory, value_get_text(name));
            if (symlink(target, link) < 0)
                continue; /* an earlier directory has that name */
        }
    }
}

struct ansible_play *ansible_play_create(const struct ansible_task *task, struct error *err)
{
    autofree char *directory =
        path_join(access_policy_get_temporary_directory(), "e2c-ansible-XXXXXX");
    if (!mkdtemp(directory)) {
        error_errno(err, "cannot make a directory for Ansible");
        return nullptr;
    }
    struct ansible_play *play = xmalloc(sizeof *play);
    *play = (struct ansible_play){
        STEAL(directory), xstrdup(task->module),
        task->search_directories ? value_ref(task->search_directories) : value_list(), value_map()};
    link_search_directories(play);
    return play;
}

void ansible_play_destroy(struct ansible_play *play)
{
    if (!play)
        return;
    autoerror struct error ignored = {0};
    (void)tree_remove(play->directory, &ignored);
    free(play->directory);
    free(play->module);
    value_unref(play->search_directories);
    value_unref(play->hosts);
    free(play);
}

bool ansible_play_accepts(const struct ansible_play *play, const struct ansible_task *task)
{
    return text_equal(play->module, task->module) &&
           (task->search_directories
                ? value_equal(play->search_directories, task->search_directories)
                : value_get_count(play->search_directories) == 0);
}

/* Marks every string as Ansible's own JSON does, so that none is rendered a second time. */
static struct value *mark_unsafe(const struct value *value)
{
    /* As a JSON number, 3.10 would reach the module as 3.1. */
    if (value_is_spelled_decimal(value))
        return value_string(value->spelling);
    if (value_is(value, VALUE_STRING))
        return MAP({"__ansible_unsafe", value_ref(value)});
    if (!value_is(value, VALUE_LIST) && !value_is(value, VALUE_MAP))
        return value_ref(value);
    struct value *marked = value_is(value, VALUE_LIST) ? value_list() : value_map();
    LIST_EACH (item, value)
        list_add(marked, mark_unsafe(item));
    MAP_EACH (pair, value)
        map_put(marked, value_ref(pair->key), mark_unsafe(pair->value));
    return marked;
}

[[nodiscard]] static struct value *gather_arguments(const struct ansible_task *task,
                                                    struct error *err)
{
    autovalue struct value *args = task->args ? value_copy(task->args) : value_map();
    autovalue struct value *words = shell_split(task->free_form ? task->free_form : "", err);
    if (!words)
        return nullptr;
    LIST_EACH (word, words) {
        const char *text = value_get_text(word);
        const char *equals = strchr(text, '=');
        if (!equals || equals == text) {
            error_set(err, "%s takes key=value arguments, and got '%s'", task->module, text);
            return nullptr;
        }
        map_put(args, value_bytes(text, (size_t)(equals - text)), value_string(equals + 1));
    }
    return mark_unsafe(args);
}

static void add_word(struct buffer *script, const char *word)
{
    buffer_add_char(script, ' ');
    shell_add_quoted(script, word);
}

/* Ansible runs this script instead of ssh, with the command as the last argument. */
[[nodiscard]] static int write_ssh_wrapper(const char *path, const struct ansible_task *task,
                                           struct error *err)
{
    autobuffer struct buffer script = {0};
    buffer_add_text(&script, "#!/bin/sh\nfor command; do :; done\nexec");
    if (task->on_controller) {
        const struct passwd *account = getpwuid(geteuid());
        if (task->user && !(account && text_equal(account->pw_name, task->user))) {
            buffer_add_text(&script, " sudo -n -H -u");
            add_word(&script, task->user);
        }
    } else {
        for (const char *const *word = task->exec_prefix; *word; word++)
            add_word(&script, *word);
        if (task->user) {
            add_word(&script, "--user");
            add_word(&script, task->user);
        }
        add_word(&script, task->node->name);
        add_word(&script, "--");
    }
    buffer_add_text(&script, " /bin/sh -c \"$command\"\n");
    if (file_write(path, script.data, script.length, err) < 0)
        return -1;
    return chmod(path, 0700) < 0 ? error_errno(err, "cannot write %s", path) : 0;
}

static char *choose_host_name(const struct ansible_play *play, const struct ansible_task *task)
{
    autofree char *name = xstrdup(task->on_controller ? "localhost" : task->node->name);
    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("._-", *c))
            *c = '_';
    return map_get(play->hosts, name) ? xasprintf("%s__%zu", name, value_get_count(play->hosts))
                                      : STEAL(name);
}

char *ansible_play_add(struct ansible_play *play, const struct ansible_task *task,
                       struct error *err)
{
    autofree char *host = choose_host_name(play, task);
    autofree char *ssh_wrapper = xasprintf("%s/" FILE_PREFIX "ssh-%s", play->directory, host);
    autovalue struct value *args = gather_arguments(task, err);
    if (!args || write_ssh_wrapper(ssh_wrapper, task, err) < 0)
        return nullptr;

    struct value *variables =
        MAP({INTERPRETER,
             value_string(task->on_controller ? "{{ ansible_playbook_python }}" : "auto_silent")});
    autovalue struct value *task_variables = mark_unsafe(task->variables);
    autovalue struct value *fixed =
        MAP({"ansible_connection", value_string("ssh")},
            {"ansible_ssh_executable", value_string(ssh_wrapper)},
            {"ansible_ssh_args", value_string("")}, {"ansible_pipelining", value_bool(true)},
            {"ansible_ssh_transfer_method", value_string("piped")},
            {"ansible_ssh_retries", value_int(0)}, {"ansible_become", value_bool(false)},
            {"ansible_remote_tmp",
             value_string(task->on_controller ? access_policy_get_temporary_directory() : "/tmp")},
            {"e2c_args", STEAL(args)},
            {"e2c_environment", task->environment ? mark_unsafe(task->environment) : value_map()});
    map_update(variables, task_variables);
    map_update(variables, fixed);
    map_set(play->hosts, host, variables);
    return STEAL(host);
}

[[nodiscard]] static int write_json(const char *path, struct value *content, struct error *err)
{
    autobuffer struct buffer text = {0};
    value_print_json(&text, content, (struct json_style){.python = true});
    value_unref(content);
    return file_write(path, text.data, text.length, err);
}

/* The tree callback keeps each host's last result, and so, through debug, what was registered. */
static struct value *build_playbook(const char *module)
{
    struct value *task =
        MAP({module, value_string("{{ e2c_args }}")},
            {"environment", value_string("{{ e2c_environment }}")},
            {"register", value_string("e2c_result")}, {"ignore_errors", value_bool(true)},
            {"ignore_unreachable", value_bool(true)});
    struct value *report =
        MAP({"ansible.builtin.debug",
             MAP({"msg", MAP({"e2c_result", value_string("{{ e2c_result }}")})})});
    return LIST(MAP({"hosts", value_string("all")}, {"gather_facts", value_bool(false)},
                    {"strategy", value_string("linear")}, {"tasks", LIST(task, report)}));
}

static struct value *build_environment(const struct ansible_play *play)
{
    autofree char *results = get_play_file_path(play, "results");
    autofree char *scratch = get_play_file_path(play, "scratch");
    size_t hosts = value_get_count(play->hosts);
    return MAP(
        {"ANSIBLE_CALLBACKS_ENABLED", value_string("ansible.builtin.tree")},
        {"ANSIBLE_CALLBACK_TREE_DIR", value_string(results)},
        {"ANSIBLE_LOCAL_TEMP", value_string(scratch)},
        {"ANSIBLE_FORKS", value_printf("%zu", hosts < FORK_LIMIT ? hosts : FORK_LIMIT)},
        {"ANSIBLE_INVENTORY_ENABLED", value_string("yaml")},
        {"ANSIBLE_HOST_KEY_CHECKING", value_string("false")},
        {"TMPDIR", value_string(access_policy_is_enabled() ? access_policy_get_temporary_directory()
                                                           : nullptr)},
        {"ANSIBLE_NOCOLOR", value_string("true")}, {"LC_ALL", value_string("C.UTF-8")});
}

int ansible_play_run(const struct ansible_play *play, struct error *err)
{
    autofree char *inventory = get_play_file_path(play, "inventory.json");
    autofree char *playbook_text = get_play_file_path(play, "playbook.json");
    autofree char *pid_file = get_play_file_path(play, "pid");
    if (write_json(inventory, MAP({"all", MAP({"hosts", value_ref(play->hosts)})}), err) < 0 ||
        write_json(playbook_text, build_playbook(play->module), err) < 0)
        return -1;

    const char *const argv[] = {
        "/bin/sh",     "-c",          "echo $$ >\"$0\" && exec ansible-playbook \"$@\"",
        pid_file,      "--inventory", inventory,
        playbook_text, nullptr};
    autovalue struct value *environment = build_environment(play);
    autobuffer struct buffer output_text = {0};
    int status = process_run(&(struct process_request){.argv = argv,
                                                       .environment = environment,
                                                       .errors = &output_text,
                                                       .access_kind = ACCESS_ANSIBLE},
                             err);
    if (status <= 0)
        return status;
    /* The rest refers to the generated playbook, which is not the user's. */
    const char *start = strstr(buffer_get_text(&output_text), "ERROR! ");
    start = start ? start + strlen("ERROR! ") : buffer_get_text(&output_text);
    const char *end = strstr(start, "\n\nThe error appears");
    autofree char *error_message = xstrndup(start, end ? (size_t)(end - start) : MAX_ERROR_BYTES);
    autofree char *trimmed = text_trim(error_message);
    return error_set(err, "ansible-playbook exited with %d: %s", status, trimmed);
}

bool ansible_play_stop(const struct ansible_play *play)
{
    autofree char *pid_file = get_play_file_path(play, "pid");
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    if (file_read(pid_file, 64, &text, &ignored) < 0)
        return false;
    long pid = strtol(buffer_get_text(&text), nullptr, 10);
    return pid > 1 && kill((pid_t)-pid, SIGTERM) == 0;
}

struct value *ansible_play_get_result(const struct ansible_play *play, const char *host)
{
    autofree char *path = xasprintf("%s/" FILE_PREFIX "results/%s", play->directory, host);
    autoerror struct error ignored = {0};
    autovalue struct value *report = json_file_read(path, &ignored);
    struct value *result = map_get(map_get(report, "msg"), "e2c_result");
    return value_is(result, VALUE_MAP) ? value_ref(result) : nullptr;
}
