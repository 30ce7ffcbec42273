#include "recorded_options.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/options/options.h"
#include "e2c/record/options.h"
#include "e2c/scenario/settings.h"

#include <string.h>

static char *get_setting_name(const char *word)
{
    return xstrndup(word, strcspn(word, "="));
}

static const char *get_secret_kind(const struct provenance *provenance, const char *name)
{
    LIST_EACH (secret, provenance->secrets) {
        if (text_equal(map_get_text(secret, "name"), name))
            return map_get_text(secret, "kind") ?: "file";
    }
    return nullptr;
}

static bool is_secret(const struct provenance *provenance, const char *name, const char *kind)
{
    LIST_EACH (secret, provenance->secrets) {
        if (text_equal(map_get_text(secret, "name"), name) &&
            text_equal(map_get_text(secret, "kind"), kind))
            return true;
    }
    return false;
}

static void add_variables(struct value *variables, const struct value *record)
{
    LIST_EACH (lookup, map_get(record, "lookups")) {
        const char *kind = map_get_text(lookup, "lookup") ?: "";
        const struct value *terms = map_get(lookup, "terms");
        bool is_env = text_equal(kind, "env") || text_ends_with(kind, ".env");
        for (size_t i = 0; is_env && i < value_get_count(terms); i++) {
            const char *term = value_get_text(list_get(terms, i));
            const char *value = value_get_text(list_get(map_get(lookup, "values"), i));
            autofree char *name = term ? xstrndup(term, strcspn(term, " \t")) : nullptr;
            if (name && value && *value)
                map_set(variables, name, value_string(value));
        }
    }
}

static void add_outside_files(struct value *files, const struct value *record)
{
    LIST_EACH (path, map_get(record, "outside")) {
        const char *name = value_get_text(path) ?: "";
        const char *copy = map_get_text(map_get(record, "outside_copies"), name);
        autofree char *normalized = path_normalize(name);
        if (*name == '/' && !map_get_text(files, normalized))
            map_set(files, normalized, value_string(copy) ?: value_null());
    }
}

/* Reads the author's variables, never the user's, and files. Each point of a sweep may have read
 * different ones. */
static void read_records(struct recorded_options *restored, const struct provenance *provenance,
                         const struct value *summary)
{
    autovalue struct value *records = value_list();
    LIST_EACH (run, provenance->is_sweep ? map_get(summary, "runs") : nullptr) {
        autofree char *name = path_join(map_get_text(run, "folder") ?: "", "provenance.json");
        autofree char *path = resolve_recorded_path(provenance->results, name);
        autoerror struct error ignored = {0};
        list_add(records, path ? json_file_read(path, &ignored) : nullptr);
    }
    list_add(records, value_ref(provenance->record));
    LIST_EACH (record, records) {
        add_variables(restored->variables, record);
        add_outside_files(restored->outside_files, record);
    }
}

[[nodiscard]] static int read_variables(struct recorded_options *restored,
                                        const struct value *words, struct error *err)
{
    LIST_EACH (item, words) {
        const char *equals = strchr(value_get_text(item), '=');
        autofree char *name = get_setting_name(value_get_text(item));
        if (!equals || !*name)
            return error_set(err, "--env takes NAME=VALUE, not '%s'", value_get_text(item));
        map_set(restored->variables, name, value_string(equals + 1));
    }
    return 0;
}

/* Splits the user's --set values into file secrets, variables and settings. */
[[nodiscard]] static int read_user_settings(struct recorded_options *restored,
                                            const struct provenance *provenance,
                                            const struct value *words, struct error *err)
{
    autovalue struct value *ordinary = value_list();
    LIST_EACH (word, words) {
        const char *equals = strchr(value_get_text(word), '=');
        autofree char *name = get_setting_name(value_get_text(word));
        bool is_file = equals && is_secret(provenance, name, "file");
        bool is_variable = equals && is_secret(provenance, name, "env");
        map_set(restored->file_secrets, name, is_file ? value_string(equals + 1) : nullptr);
        map_set(restored->variables, name, is_variable ? value_string(equals + 1) : nullptr);
        if ((!is_file && !is_variable) || is_secret(provenance, name, "set"))
            list_add(ordinary, value_ref(word));
    }
    restored->user_settings = settings_parse(ordinary, err);
    return restored->user_settings ? 0 : -1;
}

[[nodiscard]] static int check_secrets(const struct recorded_options *restored,
                                       const struct provenance *provenance,
                                       const struct reproduce_options *user_options,
                                       struct error *err)
{
    autovalue struct value *missing = value_map();
    LIST_EACH (secret, provenance->secrets)
        map_set(missing, map_get_text(secret, "name") ?: "?", value_null());
    MAP_EACH (entry, restored->settings) {
        if (text_equal(value_get_text(entry->value), SECRET_MASK))
            map_put(missing, value_ref(entry->key), value_null());
    }
    LIST_EACH (word, user_options->settings) {
        autofree char *name = get_setting_name(value_get_text(word));
        map_remove(missing, name);
    }
    autobuffer struct buffer flags = {0};
    MAP_EACH (entry, missing) {
        autofree char *word = shell_quote(value_get_text(entry->key));
        buffer_printf(&flags, " --set %s=VALUE", word);
    }
    if (flags.length == 0)
        return 0;
    error_set(err, "nothing was run, as the author's secrets were left out of the archive");
    return error_hint(err, "give your own, which the scenario can then read:%s", flags.data);
}

/* A secret's name need not look like one, so the recorder cannot detect it. */
static struct value *mask_command_line(const struct provenance *provenance,
                                       const struct value *words)
{
    struct value *masked = value_list();
    LIST_EACH (item, words) {
        const char *word = value_get_text(item);
        const char *setting = word + (text_starts_with(word, "--set=") ? strlen("--set=") : 0);
        autofree char *name = get_setting_name(setting);
        list_add(masked,
                 strchr(setting, '=') && get_secret_kind(provenance, name)
                     ? value_printf("%.*s%s=" SECRET_MASK, (int)(setting - word), word, name)
                     : value_ref(item));
    }
    return masked;
}

/* Restores the recorded options, and adds the user's --allow to the recorded one. */
[[nodiscard]] static int restore_options(struct recorded_options *restored,
                                         const struct reproduce_options *user_options,
                                         struct error *err)
{
    struct run_options *run = &restored->options.run;
    if (options_load(run, STORE_ARCHIVE, restored->recorded, restored->option_storage, err) < 0)
        return error_wrap(err, "the archive records an option that cannot be used");
    run->first_repeat = run->repeat;
    autovalue struct value *flags = MAP({"allow", value_ref(user_options->allowed_checks)},
                                        {"allow[]", value_ref(user_options->allowed_checks)});
    struct run_options added = {};
    if (options_parse(&added, flags, restored->option_storage, err) < 0)
        return -1;
    options_inherit(run, &added, OPTION_CUMULATIVE, restored->option_storage);
    return 0;
}

int recorded_options_read(struct recorded_options *restored, const struct provenance *provenance,
                          const struct reproduce_options *user_options, struct error *err)
{
    autofree char *path =
        path_join(provenance->results, provenance->is_sweep ? "sweep.json" : "run.json");
    autovalue struct value *summary = json_file_read(path, err);
    *restored = (struct recorded_options){
        .file_secrets = value_map(),
        .variables = value_map(),
        .outside_files = value_map(),
        .option_storage = value_list(),
        .recorded = summary ? read_recorded_options(provenance, summary, err) : nullptr,
        .command_line = mask_command_line(provenance, user_options->command_line),
        .sweep_file = path_join(provenance->results, "e2c-sweep.yaml"),
    };
    read_records(restored, provenance, summary);
    struct run_options *run = &restored->options.run;
    if (!restored->recorded || restore_options(restored, user_options, err) < 0 ||
        read_variables(restored, user_options->variables, err) < 0 ||
        read_user_settings(restored, provenance, user_options->settings, err) < 0)
        return -1;
    restored->settings =
        settings_merge(map_get(restored->recorded, "set"), restored->user_settings);
    run->experiment.scenario.settings = restored->settings;
    run->experiment.scenario.provider = user_options->provider ?: "local";
    run->command_line = restored->command_line;
    run->force = user_options->force;
    /* A later command on retained nodes would run the scenario unconfined. */
    run->destroy = true;
    restored->options.file = restored->sweep_file;
    restored->options.start = SWEEP_BEGIN;
    restored->options.has_seed = true;
    restored->options.seed = map_get_int(restored->recorded, "seed", 0);
    return check_secrets(restored, provenance, user_options, err);
}

void recorded_options_clear(struct recorded_options *restored)
{
    value_unref(restored->user_settings);
    value_unref(restored->file_secrets);
    value_unref(restored->variables);
    value_unref(restored->outside_files);
    value_unref(restored->option_storage);
    value_unref(restored->recorded);
    value_unref(restored->settings);
    value_unref(restored->command_line);
    free(restored->sweep_file);
}
