/* The section with the rendered command or arguments of each task. */
#include "run.h"

#include "e2c/base/text.h"

constexpr size_t MAX_SECTION_BYTES = 1 << 20;
constexpr size_t MAX_EXPANDED_TASKS = 12;

/* Returns the number of calls that were omitted. */
static size_t add_task_calls(struct buffer *out, const struct run_task *task, size_t max_length,
                             bool is_expanded)
{
    size_t omitted_count = task->omitted_call_count;
    bool has_heading = false;
    MAP_EACH (call, task->calls) {
        if (out->length + call->key->string.length > max_length) {
            omitted_count += value_get_count(call->value);
            continue;
        }
        if (!has_heading)
            html_printf(out,
                        "<details%s><summary>%s <span class=\"note\">%s, %s</span></summary>\n",
                        is_expanded ? " open" : "", task->name.text, task->step, task->location);
        has_heading = true;
        autofree char *nodes = text_fold_names(call->value);
        html_printf(out, "<div class=\"output\"><span>%s</span><pre>\n%s</pre></div>\n",
                    label_printf("%s", nodes).text, value_get_text(call->key));
    }
    if (has_heading)
        buffer_add_text(out, "</details>\n");
    return omitted_count;
}

void add_commands_section(struct page *page, const struct run_model *run)
{
    autobuffer struct buffer tasks = {0};
    size_t omitted_count = 0;
    for (size_t i = 0; i < run->task_count; i++)
        omitted_count += add_task_calls(&tasks, &run->tasks[i], MAX_SECTION_BYTES,
                                        run->task_count <= MAX_EXPANDED_TASKS);
    if (tasks.length == 0 && omitted_count == 0)
        return;
    page_begin_section(page, "commands", "Commands");
    buffer_add(&page->body, buffer_get_text(&tasks), tasks.length);
    if (omitted_count > 0)
        page_add_note(page, "Left out: %s. workflow-validate.out and `e2c logs` have them all.",
                      label_count(omitted_count, "more call").text);
}
