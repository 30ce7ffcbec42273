#include "consent.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <fnmatch.h>
#include <string.h>

#define REQUEST_PREFIX "the scenario wants to "

/* An absolute path that starts a word, and is no part of a URL or of a longer path. */
#define PATH_PATTERN "(?<![\\w/.:~})*\\]\\\\-])(/[\\w.+@%-]+)+"

void consent_init(struct consent *consent, const struct reproduce_options *options,
                  const struct value *shared_directories, const struct value *system_directories)
{
    *consent = (struct consent){.options = options,
                                .is_analyzing = true,
                                .shared_directories = shared_directories,
                                .system_directories = system_directories,
                                .answers = value_map(),
                                .readable_paths = value_copy(shared_directories),
                                .writable_paths = value_list(),
                                .output_directories = value_list()};
}

char *find_existing_directory(const char *path)
{
    char *resolved = path_is_directory(path) ? realpath(path, nullptr) : nullptr;
    autofree char *parent = resolved ? nullptr : path_get_parent(path);
    return resolved ?: find_existing_directory(parent);
}

static void list_access(struct consent *consent, const char *access_description,
                        struct source_location location)
{
    autofree char *location_text = source_location_format(location);
    const struct value *locations = map_get(consent->answers, access_description);
    if (list_has_text(locations, location_text ?: ""))
        return;
    if (!locations)
        map_set(consent->answers, access_description, value_list());
    list_add(map_get(consent->answers, access_description), value_string(location_text ?: ""));
    diagnose(&consent->listed_accesses, SEVERITY_WARNING, location, REQUEST_PREFIX "%s",
             access_description);
}

static void add_path(struct value *paths, const char *path)
{
    if (!list_has_text(paths, path))
        list_add(paths, value_string(path));
}

static void list_named_path(struct consent *consent, const char *name,
                            struct source_location location)
{
    autovalue struct value *kernel_directories =
        value_strings((const char *[]){"/dev", "/proc", "/sys", nullptr});
    autofree char *resolved = realpath(name, nullptr);
    autofree char *path = resolved ? xstrdup(resolved) : find_existing_directory(name);
    if (access_policy_contains_path(name) || text_equal(path, "/") ||
        path_is_within_any(name, kernel_directories) ||
        path_is_within_any(path, consent->system_directories))
        return;
    autovalue struct value *text = value_string(path);
    autobuffer struct buffer description = {0};
    buffer_printf(&description, "let its commands %s ", resolved ? "read and write" : "write in");
    value_print_repr(&description, text);
    list_access(consent, description.data, location);
    add_path(resolved ? consent->writable_paths : consent->output_directories, path);
}

/* Programs are confined, so the literal paths in a command are listed as accesses too. */
static void list_named_paths(struct consent *consent, const char *command,
                             struct source_location location)
{
    autoerror struct error ignored = {0};
    scoped(regex) struct regex *regex = regex_create(PATH_PATTERN, 0, &ignored);
    size_t length = strlen(command);
    for (size_t start = 0, end = 0; regex_search(regex, command, length, end, &ignored) > 0;) {
        regex_get_group(regex, 0, &start, &end);
        autofree char *name = xstrndup(command + start, end - start);
        list_named_path(consent, name, location);
    }
}

/* A grant recorded during the analysis takes effect only once the user has allowed the whole
 * list. */
static void record_grant(struct consent *consent, const struct access_request *request)
{
    if (request->kind == ACCESS_READ)
        add_path(consent->readable_paths, request->subject);
    if (request->kind == ACCESS_WRITE)
        add_path(consent->writable_paths, request->subject);
    consent->runs_ansible |= request->kind == ACCESS_ANSIBLE;
    consent->runs_programs |= access_runs_program(request->kind);
    consent->runs_any_lookup |= request->kind == ACCESS_LOOKUP && !request->subject;
}

static void list_request(struct consent *consent, const struct access_request *request)
{
    list_access(consent, request->description, request->location);
    record_grant(consent, request);
    if (access_runs_program(request->kind) && request->subject && !consent->options->is_trusted)
        list_named_paths(consent, request->subject, request->location);
}

static bool matches_any(const struct value *patterns, const char *path)
{
    LIST_EACH (pattern, patterns) {
        if (fnmatch(value_get_text(pattern), path, FNM_PATHNAME | FNM_PERIOD | FNM_LEADING_DIR) ==
            0)
            return true;
    }
    return path_is_within_any(path, patterns);
}

static bool is_granted(const struct consent *consent, const struct access_request *request)
{
    switch (request->kind) {
    case ACCESS_READ:
        return matches_any(consent->readable_paths, request->subject) ||
               path_is_within_any(request->subject, consent->writable_paths);
    case ACCESS_WRITE:
        return path_is_within_any(request->subject, consent->writable_paths);
    case ACCESS_LOOKUP:
        return consent->runs_any_lookup;
    default:
        return false;
    }
}

/* Every decision is logged, since a task may ignore its errors. */
static bool decide_request(const struct consent *consent, const struct access_request *request)
{
    const struct reproduce_options *options = consent->options;
    bool may_prompt = options->prompt && !options->is_trusted && !consent->is_landlocked &&
                      (options->asks_while_running || !options->allows_listed);
    autofree char *text = xasprintf(REQUEST_PREFIX "%s%s", request->description,
                                    may_prompt            ? ""
                                    : options->is_trusted ? ", which --trust allows"
                                                          : ", which is refused");
    event_message("warning", request->location, text,
                  may_prompt || options->is_trusted
                      ? nullptr
                      : "it was not listed at the start: --share DIR allows reading a directory, "
                        "--ask asks on a terminal, and --trust allows everything");
    return may_prompt ? options->prompt("Allow it?") : options->is_trusted;
}

/* During the analysis, `answers` maps each access to its source locations. */
bool consent_allows(const struct access_request *request, void *context)
{
    struct consent *consent = context;
    if (request->kind == ACCESS_READ &&
        path_is_within_any(request->subject, consent->shared_directories))
        return true;
    if (consent->is_analyzing) {
        list_request(consent, request);
        return false;
    }
    if (map_get(consent->answers, request->description))
        return map_get_bool(consent->answers, request->description, false);
    if (is_granted(consent, request))
        return true;
    bool is_allowed = decide_request(consent, request);
    map_set(consent->answers, request->description, value_bool(is_allowed));
    if (is_allowed)
        record_grant(consent, request);
    return is_allowed;
}

int consent_confirm(struct consent *consent, struct error *err)
{
    const struct reproduce_options *options = consent->options;
    if (consent->runs_ansible && consent->is_on_testbed)
        list_access(consent,
                    "give Ansible all your files, since it logs in to the nodes with your keys",
                    (struct source_location){0});
    consent->is_analyzing = false;
    if (consent->listed_accesses.count == 0)
        return 0;
    /* Not diagnostics_emit(), which groups similar messages: the user must see every access. */
    for (size_t i = 0; i < consent->listed_accesses.count; i++) {
        const struct diagnostic *access = &consent->listed_accesses.items[i];
        event_message("warning", access->location, access->message, nullptr);
    }
    if (!options->allows_listed && !options->is_trusted &&
        !(options->prompt && options->prompt("Allow all of the above?"))) {
        error_set(err, "nothing was run, as the above needs your consent");
        if (!options->prompt)
            error_hint(err, "--yes allows the above and nothing else; on a terminal, e2c asks");
        return error_status(err, STATUS_USAGE);
    }
    MAP_EACH (entry, consent->answers) {
        value_unref(entry->value);
        entry->value = value_bool(true);
    }
    return 0;
}

void consent_clear(struct consent *consent)
{
    diagnostics_clear(&consent->listed_accesses);
    value_unref(consent->answers);
    value_unref(consent->readable_paths);
    value_unref(consent->writable_paths);
    value_unref(consent->output_directories);
}
