/* git, through the node's git program. */
#include "modules.h"
#include "tools.h"

#include "e2c/base/files.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <curl/curl.h>
#include <string.h>

struct checkout {
    struct tools tools;
    const struct value *args;
    const char *repo, *dest, *remote, *version;
    char *branch; /* if the version is one, or is the HEAD of one */
    bool is_tag;
    char *commit; /* of a branch or tag, in the repository */
    struct value *result;
};

static void checkout_clear(struct checkout *job)
{
    tools_clear(&job->tools);
    free(job->branch);
    free(job->commit);
    value_unref(job->result);
}

/* Takes ownership of `words`. */
[[nodiscard]] static int run_git_command(struct checkout *job, struct value *words,
                                         struct error *err)
{
    struct value *argv = WORDS(map_get_text(job->args, "executable") ?: "git");
    words_add(argv, words);
    return tools_run_checked(&job->tools, argv, err);
}

static struct value *decode_url_part(const char *start, const char *end)
{
    char *decoded =
        end > start ? curl_easy_unescape(nullptr, start, (int)(end - start), nullptr) : nullptr;
    struct value *text = value_string(decoded ?: "");
    curl_free(decoded);
    return text;
}

char *git_move_login_to_environment(const char *url, struct value *env)
{
    const char *separator = strstr(url, "://");
    const char *login = separator ? separator + strlen("://") : url;
    const char *path = login + strcspn(login, "/");
    const char *at_sign = memrchr(login, '@', (size_t)(path - login));
    const char *colon = at_sign ? memchr(login, ':', (size_t)(at_sign - login)) : nullptr;
    autofree struct secret_span *spans = nullptr;
    bool has_token =
        at_sign && (secret_find_credentials(url, strlen(url), SYNTAX_SHELL, &spans) > 0);
    if ((!text_starts_with(url, "http://") && !text_starts_with(url, "https://")) ||
        (!colon && !has_token))
        return xstrdup(url);
    size_t index = value_get_count(env); /* distinct for each call */
    map_put(env, value_printf("E2C_GIT_USER_%zu", index), decode_url_part(login, colon ?: at_sign));
    map_put(env, value_printf("E2C_GIT_PASSWORD_%zu", index),
            decode_url_part(colon ? colon + 1 : at_sign, at_sign));
    /* The helper answers for this server only. The empty one before it keeps the user's own helpers
     * from storing the password. GIT_CONFIG_COUNT would need git 2.31, which Debian 11 lacks. */
    autofree char *key = xasprintf("credential.%.*s%.*s.helper", (int)(login - url), url,
                                   (int)strcspn(at_sign + 1, "/'"), at_sign + 1);
    const char *existing = map_get_text(env, "GIT_CONFIG_PARAMETERS");
    map_set(env, "GIT_CONFIG_PARAMETERS",
            value_printf("%s%s'%s=' '%s=!f() { printf \"username=%%s\\npassword=%%s\\n\" "
                         "\"$E2C_GIT_USER_%zu\" \"$E2C_GIT_PASSWORD_%zu\"; }; f'",
                         existing ?: "", existing ? " " : "", key, key, index, index));
    return xasprintf("%.*s%s", (int)(login - url), url, at_sign + 1);
}

static void set_up_ssh(struct checkout *job)
{
    const char *key = map_get_text(job->args, "key_file");
    autobuffer struct buffer options = {0};
    if (map_get_text(job->args, "ssh_opts"))
        buffer_printf(&options, " %s", map_get_text(job->args, "ssh_opts"));
    if (map_get_bool(job->args, "accept_hostkey", false))
        buffer_add_text(&options, " -o StrictHostKeyChecking=no");
    if (map_get_bool(job->args, "accept_newhostkey", false))
        buffer_add_text(&options, " -o StrictHostKeyChecking=accept-new");
    if (key) {
        buffer_add_text(&options, " -o IdentitiesOnly=yes -i ");
        shell_add_quoted(&options, key);
    }
    if (options.length > 0)
        map_set(job->tools.env, "GIT_SSH_COMMAND",
                value_printf("ssh%s -o BatchMode=yes", options.data));
    map_set(job->tools.env, "GIT_TERMINAL_PROMPT", value_string("0"));
}

/* Queries the repository for whether the version is a branch or a tag; if neither, it names a
 * commit. */
[[nodiscard]] static int classify_version(struct checkout *job, struct error *err)
{
    bool is_head = text_equal(job->version, "HEAD");
    autofree char *branch = is_head ? xstrdup("HEAD") : xasprintf("refs/heads/%s", job->version);
    autofree char *tag = xasprintf("refs/tags/%s", job->version);
    autofree char *peeled = xasprintf("%s^{}", tag);
    if (run_git_command(job, WORDS("ls-remote", "--symref", "--", job->repo, branch, tag, peeled),
                        err) < 0)
        return -1;
    autovalue struct value *lines = text_split(tools_get_output(&job->tools), '\n');
    LIST_EACH (item, lines) {
        const char *line = value_get_text(item);
        autofree char *first = xstrndup(line, strcspn(line, "\t"));
        const char *ref = line + strlen(first) + (line[strlen(first)] != '\0');
        bool is_branch = text_equal(ref, branch);
        bool is_tag = !job->branch && (text_equal(ref, tag) || text_equal(ref, peeled));
        bool is_symbolic = text_starts_with(first, "ref: refs/heads/");
        if (is_branch && !job->branch && (is_symbolic || !is_head))
            job->branch = xstrdup(is_symbolic ? first + strlen("ref: refs/heads/") : job->version);
        job->is_tag = job->is_tag || is_tag;
        if ((is_branch || is_tag) && !is_symbolic) {
            free(job->commit);
            job->commit = STEAL(first);
        }
    }
    return 0;
}

/* A commit may be at any depth, so its whole history is fetched. */
static void add_depth(const struct checkout *job, struct value *words)
{
    if (map_get_int(job->args, "depth", 0) > 0 && (job->commit || map_get(job->args, "refspec")))
        list_add(words,
                 value_printf("--depth=%lld", (long long)map_get_int(job->args, "depth", 0)));
}

[[nodiscard]] static int fetch_remote(struct checkout *job, struct error *err)
{
    struct value *words = WORDS("fetch", "--force");
    add_depth(job, words);
    bool is_narrow = job->commit && (map_get_int(job->args, "depth", 0) > 0 ||
                                     map_get_bool(job->args, "single_branch", false));
    words_add(words, is_narrow ? WORDS("--", job->remote) : WORDS("--tags", "--", job->remote));
    const char *branches = is_narrow ? job->branch : "*";
    if (branches)
        list_add(words, value_printf("+refs/heads/%s:refs/remotes/%s/%s", branches, job->remote,
                                     branches));
    if (job->is_tag)
        list_add(words, value_printf("+refs/tags/%s:refs/tags/%s", job->version, job->version));
    if (map_get_text(job->args, "refspec"))
        list_add(words, value_ref(map_get(job->args, "refspec")));
    return run_git_command(job, words, err);
}

[[nodiscard]] static int clone_repository(struct checkout *job, struct error *err)
{
    struct value *words = WORDS("clone", "--origin", job->remote);
    add_depth(job, words);
    if (job->branch || job->is_tag)
        words_add(words, WORDS("--branch", job->branch ?: job->version));
    if (map_get_bool(job->args, "single_branch", false))
        list_add(words, value_string("--single-branch"));
    if (map_get_text(job->args, "reference"))
        words_add(words, WORDS("--reference", map_get_text(job->args, "reference")));
    words_add(words, WORDS("--", job->repo, job->dest));
    if (run_git_command(job, words, err) < 0)
        return -1;
    job->tools.directory = job->dest;
    return map_get(job->args, "refspec") ? fetch_remote(job, err) : 0;
}

[[nodiscard]] static int record_head(struct checkout *job, const char *name, struct error *err)
{
    if (run_git_command(job, WORDS("rev-parse", "HEAD"), err) < 0)
        return -1;
    autofree char *commit = text_trim(tools_get_output(&job->tools));
    map_set(job->result, name, value_string(commit));
    return 0;
}

/* Returns whether it discards local changes or moves to another repository, or -1. */
[[nodiscard]] static int update_repository(struct checkout *job, struct error *err)
{
    if (run_git_command(job, WORDS("status", "--porcelain", "--untracked-files=no"), err) < 0)
        return -1;
    bool is_modified = tools_get_output(&job->tools)[0];
    if (is_modified && !map_get_bool(job->args, "force", false))
        return error_set(err, "Local modifications exist in the destination: %s (force=no).",
                         job->dest);
    if (run_git_command(job, WORDS("ls-remote", "--get-url", job->remote), err) < 0)
        return -1;
    autofree char *url = text_trim(tools_get_output(&job->tools));
    bool is_moved = !text_equal(url, job->repo);
    map_set(job->result, "remote_url_changed", value_bool(is_moved));
    if (is_moved &&
        run_git_command(job, WORDS("remote", "set-url", "--", job->remote, job->repo), err) < 0)
        return -1;
    return fetch_remote(job, err) < 0 ? -1 : is_modified || is_moved;
}

[[nodiscard]] static int switch_version(struct checkout *job, struct error *err)
{
    autofree char *target = job->branch ? xasprintf("refs/remotes/%s/%s", job->remote, job->branch)
                                        : xstrdup(job->commit ?: job->version);
    struct value *words = WORDS("checkout", "--quiet", "--force");
    words_add(words, job->branch ? WORDS("-B", job->branch, target, "--") : WORDS(target, "--"));
    if (run_git_command(job, words, err) < 0)
        return error_wrap(err, "Failed to checkout %s", job->version);
    if (!map_get_bool(job->args, "recursive", true))
        return 0;
    autofree char *modules = path_join(job->dest, ".gitmodules");
    int has_modules = node_path_exists(job->tools.call, modules, err);
    if (has_modules <= 0 ||
        run_git_command(job, WORDS("submodule", "sync", "--recursive"), err) < 0)
        return has_modules ? -1 : 0;
    return run_git_command(job, WORDS("submodule", "update", "--init", "--recursive", "--force"),
                           err);
}

/* Returns whether anything changed besides the commit, or -1. */
[[nodiscard]] static int check_out(struct checkout *job, struct error *err)
{
    autofree char *inner = path_join(job->dest ?: "", ".git");
    int exists = job->dest ? node_path_exists(job->tools.call, inner, err) : 0;
    job->tools.directory = exists > 0 ? job->dest : nullptr;
    if (exists < 0 || (exists && record_head(job, "before", err) < 0))
        return -1;
    if (exists && !map_get_bool(job->args, "update", true))
        return record_head(job, "after", err);
    if (classify_version(job, err) < 0)
        return -1;
    if (!exists && !map_get_bool(job->args, "clone", true)) {
        map_set(job->result, "after", value_string(job->commit ?: job->version));
        return 0;
    }
    int changed = exists ? update_repository(job, err) : clone_repository(job, err);
    if (changed < 0 || switch_version(job, err) < 0 || record_head(job, "after", err) < 0)
        return -1;
    return changed;
}

[[nodiscard]] static int validate_git_arguments(const struct value *args, struct error *err)
{
    const struct value *clone = map_get(args, "clone");
    if (!map_get(args, "dest") && (!clone || value_as_bool(clone, false)))
        return error_set(err, "the destination directory must be specified unless clone=no");
    if (text_starts_with(map_get_text(args, "version") ?: "", "-"))
        return error_set(err, "a version cannot start with a dash");
    return 0;
}

static void check_git(const struct value *args, struct source_location location,
                      struct diagnostics *diagnostics)
{
    check_rule(validate_git_arguments, args, location, diagnostics);
}

[[nodiscard]] static struct value *run_git(const struct module_call *call, struct error *err)
{
    const char *dest_argument = map_get_text(call->args, "dest");
    autofree char *dest = nullptr;
    if (validate_git_arguments(call->args, err) < 0 ||
        (dest_argument && !(dest = node_expand_path(call, dest_argument, err))))
        return nullptr;
    /* git ignores --depth for a plain path. */
    const char *repo_argument = map_get_text(call->args, "repo");
    autofree char *repo =
        xasprintf("%s%s", repo_argument[0] == '/' ? "file://" : "", repo_argument);
    [[gnu::cleanup(checkout_clear)]] struct checkout job = {
        .tools = tools_begin(call),
        .args = call->args,
        .dest = dest,
        .remote = map_get_text(call->args, "remote") ?: "origin",
        .version = map_get_text(call->args, "version") ?: "HEAD",
        .result = MAP({"before", value_null()}),
    };
    autofree char *public_repo = git_move_login_to_environment(repo, job.tools.env);
    job.repo = public_repo;
    set_up_ssh(&job);
    int changed = check_out(&job, err);
    if (changed < 0)
        return tools_make_failure_result(&job.tools, err);
    bool has_moved = !value_equal(map_get(job.result, "before"), map_get(job.result, "after"));
    map_set(job.result, "changed", value_bool(changed || has_moved));
    return STEAL(job.result);
}

const struct module git_module = {
    .name = "git",
    .arguments =
        (const struct argument[]){
            {"repo", .required = true, .aliases = "name"},
            {"dest"},
            {"version"},
            {"remote"},
            {"refspec"},
            {"reference"},
            {"depth", ARGUMENT_INT},
            {"single_branch", ARGUMENT_BOOL},
            {"force", ARGUMENT_BOOL},
            {"clone", ARGUMENT_BOOL},
            {"update", ARGUMENT_BOOL},
            {"recursive", ARGUMENT_BOOL},
            {"accept_hostkey", ARGUMENT_BOOL},
            {"accept_newhostkey", ARGUMENT_BOOL},
            {"key_file"},
            {"ssh_opts"},
            {"executable"},
            {nullptr},
        },
    .check = check_git,
    .run = run_git,
    .traits = MODULE_OVERLAPS,
};
