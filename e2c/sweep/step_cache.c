#include "step_cache.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"
#include "e2c/validity/validity.h"

enum { MAX_COPIED_BYTES = 256 << 20 };

void step_cache_clear(struct step_cache *step_cache)
{
    value_unref(step_cache->producer_runs);
    value_unref(step_cache->read_by_prepare);
    *step_cache = (struct step_cache){0};
}

static bool have_same_signature(const struct sweep *sweep, int64_t point, int64_t other,
                                const char *section)
{
    return !sweep->design->redoes_all &&
           text_equal(map_get_text(list_get(sweep->signatures, (size_t)point - 1), section),
                      map_get_text(list_get(sweep->signatures, (size_t)other - 1), section));
}

bool points_share_services(const struct sweep *sweep, int64_t point, int64_t other)
{
    return have_same_signature(sweep, point, other, "services");
}

/* Compared as text, since 1, 1.0 and true are equal but render differently. */
static struct value *get_variable_texts(const struct sweep *sweep, int64_t point,
                                        const struct value *names)
{
    autovalue struct value *settings = design_get_point_settings(sweep->design, point, nullptr);
    autovalue struct value *read = value_map();
    MAP_EACH (entry, settings) {
        autofree char *name = setting_get_last_key(value_get_text(entry->key));
        if (setting_is_variable(value_get_text(entry->key)) && map_get(names, name))
            map_set(read, name, value_ref(entry->value));
    }
    return settings_to_words(read);
}

static bool can_reuse_prepare(const struct step_cache *step_cache, const struct sweep *sweep,
                              int64_t point)
{
    autovalue struct value *before =
        get_variable_texts(sweep, step_cache->point, step_cache->read_by_prepare);
    autovalue struct value *now = get_variable_texts(sweep, point, step_cache->read_by_prepare);
    return have_same_signature(sweep, point, step_cache->point, "workflow") &&
           value_equal(before, now) && !map_get(step_cache->read_by_prepare, "current_repeat");
}

struct value *step_cache_get_reusable(const struct step_cache *step_cache,
                                      const struct sweep *sweep, int64_t point)
{
    if (!step_cache->producer_runs || !points_share_services(sweep, point, step_cache->point))
        return value_map();
    struct value *reusable = value_copy(step_cache->producer_runs);
    if (!have_same_signature(sweep, point, step_cache->point, "network"))
        map_remove(reusable, "network");
    if (!can_reuse_prepare(step_cache, sweep, point))
        map_remove(reusable, "prepare");
    return reusable;
}

void step_cache_add_run(struct step_cache *step_cache, const struct sweep_run *run,
                        const struct value *reused)
{
    autovalue struct value *directory = value_string(run->directory);
    value_unref(step_cache->producer_runs);
    step_cache->point = run->point;
    step_cache->producer_runs =
        MAP({"services", value_ref(directory)}, {"network", value_ref(directory)},
            {"prepare", value_ref(directory)});
    map_update(step_cache->producer_runs, reused);
}

static void repeat_violation(const struct value *violation)
{
    for (enum validity_check check = 0; validity_check_names[check]; check++) {
        if (text_equal(map_get_text(violation, "check"), validity_check_names[check]))
            violation_report(check, (struct source_location){0}, "%s",
                             map_get_text(violation, "message"));
    }
}

void step_cache_report_violations(const struct sweep *sweep, const struct value *reused)
{
    SWEEP_RUN_EACH (run, sweep->state) {
        LIST_EACH (violation, run->violations) {
            MAP_EACH (step, reused) {
                if (text_equal(value_get_text(step->value), run->directory) &&
                    list_has_text(map_get(violation, "steps"), value_get_text(step->key)))
                    repeat_violation(violation);
            }
        }
    }
}

int step_cache_copy_files(const struct sweep *sweep, const struct value *reused,
                          const char *directory, struct error *err)
{
    static const char *const files[][2] = {{"network", "network-validate.yaml"},
                                           {"services", "rdma-validate.yaml"}};
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        const char *producer_run = map_get_text(reused, files[i][0]);
        autofree char *from =
            producer_run ? xasprintf("%s/%s/%s", sweep->directory, producer_run, files[i][1])
                         : nullptr;
        autofree char *to = path_join(directory, files[i][1]);
        autobuffer struct buffer text = {0};
        if (from && path_exists(from) &&
            (file_read(from, MAX_COPIED_BYTES, &text, err) < 0 ||
             file_write(to, buffer_get_text(&text), text.length, err) < 0))
            return -1;
    }
    return 0;
}
