/* include_tasks and import_tasks: finding their files, and checking them while planning. */
#include "walk.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <errno.h>

enum { MAX_FILES_READ = 2000 };

static const struct argument include_arguments[] = {
    {"file", ARGUMENT_TEXT, true},
    {"apply", ARGUMENT_MAP},
    {nullptr},
};
static const struct argument import_arguments[] = {{"file", ARGUMENT_TEXT, true}, {nullptr}};

/* The strategy runs these two itself. */
const struct module include_tasks_module = {
    .name = "include_tasks",
    .alias = "include",
    .arguments = include_arguments,
    .free_form = "file",
    .traits = MODULE_INCLUDES_TASKS,
};
const struct module import_tasks_module = {
    .name = "import_tasks",
    .arguments = import_arguments,
    .free_form = "file",
    .traits = MODULE_IMPORTS_TASKS,
};

char *include_find(const struct task *task, const struct variable_scope *view, struct error *err)
{
    autovalue struct value *args = arguments_render(task, &view->scope, err);
    autofree char *path =
        args ? scope_find_source(view, map_get_text(args, "file"), "tasks", err) : nullptr;
    char *resolved = path ? path_resolve(path, err) : nullptr;
    if (!resolved)
        error_locate(err, task->location);
    return resolved;
}

void include_read(const struct workflow *workflow, const char *path, struct task_list *tasks,
                  struct diagnostics *diagnostics)
{
    autovalue struct value *list = yaml_file_read(path, diagnostics);
    task_list_load(workflow, list, tasks, diagnostics);
}

struct resolver {
    struct play *play;
    struct diagnostics *diagnostics;
    struct value *open_files;
    int files_read;
};

static void report_missing(const struct resolver *resolver, const struct task *task,
                           const struct error *err)
{
    if (err->code != ENOENT || !resolver->play->workflow->artifacts_directory)
        return;
    /* An earlier task may write a file that is included, but not one that is imported. */
    diagnostics_add_error(resolver->diagnostics,
                          task->kind == TASK_IMPORT ? SEVERITY_ERROR : SEVERITY_RISK, err);
}

static void resolve_include(struct resolver *resolver, const struct task_visit *visit)
{
    struct task *task = visit->task;
    struct variable_scope view;
    scope_init(&view, resolver->play, nullptr, visit->frame);
    autoerror struct error err = {0};
    autofree char *path = include_find(task, &view, &err);
    if (!path) {
        report_missing(resolver, task, &err);
        return;
    }
    size_t depth = value_get_count(resolver->open_files);
    if (list_has_text(resolver->open_files, path)) {
        if (task->kind == TASK_IMPORT) {
            diagnose(resolver->diagnostics, SEVERITY_ERROR, task->location, "%s imports itself",
                     path);
            diagnose_hint(resolver->diagnostics,
                          "to repeat until done, use include_tasks with 'when'");
        }
        task->is_body_known = true;
    } else if (depth < MAX_INCLUDE_DEPTH && resolver->files_read++ < MAX_FILES_READ) {
        include_read(task->workflow, path, &task->body, resolver->diagnostics);
        task->is_body_known = true;
        list_add(resolver->open_files, value_string(path));
        task_walk_children(visit, resolver);
        list_remove(resolver->open_files, depth);
    }
}

static bool resolve_task(const struct task_visit *visit, void *resolver)
{
    if (!task_includes_file(visit->task))
        return true;
    resolve_include(resolver, visit);
    return false;
}

void entry_resolve_includes(const struct workflow *workflow, struct entry *entry,
                            struct diagnostics *diagnostics)
{
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        scoped(play) struct play *play =
            play_create(workflow, entry, &(struct phase_run){.phase = phase});
        autovalue struct value *open_files = value_list();
        struct resolver resolver = {play, diagnostics, open_files};
        struct task_frame frame = play_make_frame(play);
        const struct task_walker walker = {resolve_task, .visits_disabled = true};
        task_walk_list(&walker, &entry->phases[phase], &frame, &resolver);
        if (phase == PHASE_PREPARE)
            task_walk_list(&walker, &entry->handlers, &frame, &resolver);
    }
}
