/* Files on the controller that tasks name. */
#include "play.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/workflow/lookup_log.h"

#include <errno.h>
#include <unistd.h>

static void add_directory(struct value *directories, const char *directory)
{
    if (directory && !list_has_text(directories, directory))
        list_add(directories, value_string(directory));
}

struct value *scope_list_search_directories(const struct variable_scope *view)
{
    const struct workflow *workflow = view->play->workflow;
    struct value *directories = value_list();
    for (const struct task_frame *frame = view->frame; frame; frame = frame->outer) {
        const char *file = frame->location.file;
        autofree char *directory = file && !text_equal(file, view->play->entry->location.file)
                                       ? path_get_parent(file)
                                       : nullptr;
        add_directory(directories, directory);
    }
    autofree char *current = getcwd(nullptr, 0);
    add_directory(directories, current);
    add_directory(directories, workflow->artifacts_directory);
    add_directory(directories, workflow->scenario->directory);
    return directories;
}

char *scope_find_source(const struct variable_scope *view, const char *name,
                        const char *subdirectory, struct error *err)
{
    autofree char *expanded = access_policy_expand_home(name);
    autovalue struct value *directories = scope_list_search_directories(view);
    autovalue struct value *paths = value_list();
    LIST_EACH (directory, *name ? directories : nullptr) {
        autofree char *inner =
            subdirectory ? path_join(value_get_text(directory), subdirectory) : nullptr;
        autofree char *first = inner ? path_join(inner, expanded) : nullptr;
        autofree char *second = path_join(value_get_text(directory), expanded);
        list_add(paths, value_string(first));
        list_add(paths, value_string(second));
    }
    char *path = access_policy_find_file(
        paths, view->frame ? view->frame->location : (struct source_location){0}, err);
    bool is_hidden = view->frame && value_is_truthy(frame_get_keyword(view->frame, "no_log"));
    lookup_log_add_path(path, is_hidden                ? PATH_PRIVATE
                              : view->play->is_dry_run ? PATH_CHECKED
                                                       : PATH_SENT);
    if (path || err->code != ENOENT)
        return path;
    error_set(err, "could not find '%s' on the controller", name);
    err->code = ENOENT;
    error_set_kind(err, ERROR_MISSING_SOURCE);
    autofree char *listed = text_join(directories, ", ");
    if (expanded[0] != '/')
        error_hint(err, "it was searched for in %s", listed);
    return nullptr;
}

struct value *variables_file_read(struct play *play, const char *path, struct error *err)
{
    const struct value *cached = map_get(play->files, path);
    if (value_is(cached, VALUE_MAP))
        return value_ref(cached);
    map_set(play->files, path, value_null());
    autodiagnostics struct diagnostics diagnostics = {0};
    autovalue struct value *variables = yaml_file_read(path, &diagnostics);
    if (take_first_error(&diagnostics, err) < 0)
        return nullptr;
    if (!value_is(variables, VALUE_MAP) && !value_is(variables, VALUE_NULL)) {
        error_at(err, (struct source_location){text_intern(path), 1, 1},
                 "a file of variables must hold a map, not %s", value_get_type_name(variables));
        return nullptr;
    }
    struct value *map = value_is(variables, VALUE_MAP) ? STEAL(variables) : value_map();
    map_set(play->files, path, value_ref(map));
    return map;
}

/* A list gives alternatives: the first that exists is read. */
[[nodiscard]] static char *find_vars_file(const struct variable_scope *view,
                                          const struct value *source, struct error *err)
{
    autovalue struct value *names = value_as_list(source);
    error_at(err, source->location, "an item of vars_files names no file");
    LIST_EACH (item, names) {
        error_clear(err);
        autovalue struct value *name =
            scope_render_as(view, "vars_files", item, ARGUMENT_TEXT, err);
        if (!name)
            return nullptr;
        char *path = scope_find_source(view, value_get_text(name), "vars", err);
        if (path)
            return path;
        error_locate(err, item->location);
    }
    return nullptr;
}

int scope_read_vars_files(const struct variable_scope *view, struct value *into, struct error *err)
{
    autovalue struct value *files =
        value_as_list(map_get(view->play->entry->keywords, "vars_files"));
    LIST_EACH (source, files) {
        autofree char *path = find_vars_file(view, source, err);
        autovalue struct value *variables =
            path ? variables_file_read(view->play, path, err) : nullptr;
        if (!variables)
            return -1;
        map_update(into, variables);
    }
    return 0;
}
