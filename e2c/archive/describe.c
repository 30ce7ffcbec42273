/* An archive's self-description: README.md for readers, and RO-Crate 1.1 for catalogues. */
#include "bundle.h"

#include "e2c/options/options.h"
#include "e2c/record/provenance/listing.h"

#include "e2c/base/files.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

static struct value *format_iso_time(double seconds)
{
    time_t time = (time_t)seconds;
    struct tm utc;
    char text[64] = "";
    if (gmtime_r(&time, &utc))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &utc);
    return value_string(text);
}

static const char *get_title(const struct bundle *bundle)
{
    return path_get_basename(map_get_text(bundle->run, "scenario") ?: "experiment");
}

/* Appends `text` with secrets masked and Markdown characters escaped. */
static void add_escaped_markdown(struct buffer *out, const char *text)
{
    text = text ?: "unknown";
    autovalue struct value *masked = secret_mask_bytes(text, strlen(text), SECRET_DISTINCTIVE);
    autofree char *printable = escape_file_name(value_get_text(masked));
    for (const char *cursor = printable; *cursor; cursor++)
        buffer_printf(out, "%s%c", strchr("\\`*[]<>&|", *cursor) ? "\\" : "", *cursor);
}

static void add_word(struct buffer *out, const char *flag, const char *word)
{
    if (!word)
        return;
    autovalue struct value *masked = secret_mask_bytes(word, strlen(word), SECRET_DISTINCTIVE);
    autofree char *printable = escape_file_name(value_get_text(masked));
    buffer_printf(out, " %s%s", flag, *flag ? " " : "");
    shell_add_quoted(out, printable);
}

static void add_option_words(struct buffer *out, const struct value *options,
                             const struct value *settings)
{
    autovalue struct value *saved =
        value_is(options, VALUE_MAP) ? value_copy(options) : value_map();
    map_set(saved, "set", value_ref(settings) ?: value_list());
    autovalue struct value *flags = options_format_flags(saved);
    LIST_EACH (words, flags) {
        LIST_EACH (word, words)
            add_word(out, "", value_get_text(word));
    }
}

static void print_run_summary(const struct bundle *bundle, struct buffer *out)
{
    const struct value *record = bundle->provenance->record;
    autovalue struct value *started = format_iso_time((double)bundle_get_timestamp(bundle));
    buffer_printf(out, "An e2c %s, with its inputs and results.\n\n- Started: %s\n- Status: ",
                  map_get_text(bundle->metadata, "kind"), value_get_text(started));
    add_escaped_markdown(out, map_get_text(bundle->run, "status"));
    LIST_EACH (violation, map_get(bundle->run, "violations")) {
        buffer_printf(out, "\n- %s ",
                      map_get_bool(violation, "allowed", false) ? "Allowed violation of"
                                                                : "Violation of");
        add_escaped_markdown(out, map_get_text(violation, "check"));
        buffer_add_text(out, ": ");
        add_escaped_markdown(out, map_get_text(violation, "message"));
    }
    buffer_add_text(out, "\n- e2c version: ");
    add_escaped_markdown(out, map_get_text(record, "e2c_version"));
    MAP_EACH (each, map_get(record, "git")) {
        buffer_add_text(out, "\n- Git commit of the ");
        add_escaped_markdown(out, value_get_text(each->key));
        buffer_add_text(out, ": ");
        add_escaped_markdown(out, map_get_text(each->value, "commit") ?: "none yet");
        buffer_add_text(out, map_get_bool(each->value, "dirty", false) ? ", with changes" : "");
    }
    buffer_add_text(out, "\n\nIt was made by:\n\n");
    LIST_EACH (command, map_get(bundle->run, "commands")) {
        buffer_add_text(out, "    e2c");
        autovalue struct value *argv = secret_mask_words(map_get(command, "argv"));
        for (size_t i = 1; i < value_get_count(argv); i++)
            add_word(out, "", value_get_text(list_get(argv, i)));
        buffer_add_char(out, '\n');
    }
}

static const char *get_member_sha256(const struct bundle *bundle, const char *name)
{
    for (size_t i = 0; i < bundle->count; i++) {
        if (text_equal(bundle->members[i].name, name))
            return bundle->members[i].sha256;
    }
    return nullptr;
}

/* Returns NULL if the sweep used the scenario's e2c-sweep.yaml. */
static const char *find_custom_sweep_file(const struct bundle *bundle)
{
    static const char used[] = "results/e2c-sweep.yaml";
    const char *sum = bundle->provenance->is_sweep ? get_member_sha256(bundle, used) : nullptr;
    return sum && !text_equal(sum, get_member_sha256(bundle, "scenario/e2c-sweep.yaml")) ? used
                                                                                         : nullptr;
}

/* Prints the steps that `reproduce` performs and a manual rerun does not. */
static void print_manual_steps(const struct bundle *bundle, struct buffer *out)
{
    if (value_get_count(map_get(bundle->metadata, "secrets")) > 0)
        buffer_add_text(out,
                        "\nBetween the two, put your own secrets in place of each `" SECRET_MASK
                        "`; `" METADATA_NAME "` says where.\n");
    autobuffer struct buffer words = {0};
    LIST_EACH (lookup, map_get(bundle->provenance->record, "lookups")) {
        const struct value *terms = map_get(lookup, "terms");
        bool is_env = text_equal(map_get_text(lookup, "lookup"), "env");
        for (size_t i = 0; is_env && i < value_get_count(terms); i++) {
            const char *name = value_get_text(list_get(terms, i));
            const char *value = value_get_text(list_get(map_get(lookup, "values"), i));
            autofree char *word =
                name && value && *value ? xasprintf("%s=%s", name, value) : nullptr;
            add_word(&words, "", word);
        }
    }
    if (words.length > 0)
        buffer_printf(out, "\nThe run read these from its environment:\n\n   %s\n", words.data);
}

static void print_rerun(const struct bundle *bundle, struct buffer *out)
{
    const struct provenance *provenance = bundle->provenance;
    const struct value *secrets = map_get(bundle->metadata, "secrets");
    buffer_add_text(out,
                    "\n## Running it again\n\nARCHIVE is the file that this directory came in.\n\n"
                    "    e2c verify ARCHIVE\n    e2c reproduce ARCHIVE -o again");
    LIST_EACH (secret, secrets) {
        autofree char *assignment = xasprintf("%s=VALUE", map_get_text(secret, "name"));
        add_word(out, "--set", assignment);
    }
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        autofree char *assignment = xasprintf("%s=FILE", value_get_text(each->key));
        if (text_equal(map_get_text(each->value, "left_out"), "large"))
            add_word(out, "--supply", assignment);
    }
    buffer_add_text(out,
                    "\n\n`reproduce` runs it on this machine unless `--on` names a testbed, and "
                    "compares the results.\nIts last line is the verdict: agree, differ or "
                    "inconclusive. `e2c diff ARCHIVE again` "
                    "compares again, and exits with 0 only when they agree.\n");
    if (value_get_count(secrets) > 0)
        buffer_add_text(out, "Secrets read `" SECRET_MASK "` in this archive; give your own for "
                             "each VALUE.\n");
    buffer_add_text(out, "\nIf you trust the scenario, you can also run it from this directory:\n\n"
                         "    sha256sum -c " MANIFEST_NAME "\n   ");
    const char *seed = map_get_text(provenance->record, "seed");
    autofree char *assignment = seed ? xasprintf("E2C_SEED=%s", seed) : nullptr;
    add_word(out, assignment ? "env" : "", assignment);
    buffer_printf(out, " e2c %s scenario", provenance->is_sweep ? "sweep" : "deploy");
    add_word(out, "", map_get_text(bundle->metadata, "artifacts"));
    add_word(out, "--file", find_custom_sweep_file(bundle));
    /* A sweep's first run also has the settings of its point. */
    const struct value *options = map_get(provenance->record, "options");
    add_option_words(out, options,
                     provenance->is_sweep ? map_get(map_get(bundle->run, "options"), "settings")
                                          : map_get(options, "set"));
    buffer_add_char(out, '\n');
    print_manual_steps(bundle, out);
}

void bundle_print_readme(const struct bundle *bundle, struct buffer *out)
{
    buffer_add_text(out, "# ");
    add_escaped_markdown(out, get_title(bundle));
    buffer_add_text(out, "\n\n");
    print_run_summary(bundle, out);
    print_rerun(bundle, out);
    buffer_add_text(out, "\n## Contents\n\n- `scenario/`: the scenario and its plugins, as the run "
                         "found them\n");
    if (text_equal(map_get_text(bundle->metadata, "artifacts"), "artifacts"))
        buffer_add_text(out, "- `artifacts/`: the files that it deploys\n");
    buffer_add_text(out,
                    "- `results/`: the result directory\n"
                    "- `" MANIFEST_NAME "`: the hash of every other file\n"
                    "- `" METADATA_NAME "`, `" RO_CRATE_NAME "`: the same facts, for programs\n");
    autovalue struct value *created = secret_mask_value(bundle->provenance->created);
    if (value_get_count(created) > 0)
        buffer_add_text(out, "\nTasks also read these files, which were created during the run and "
                             "are not packed:\n\n");
    MAP_EACH (each, created) {
        buffer_add_text(out, "- ");
        add_escaped_markdown(out, value_get_text(each->key));
        buffer_add_char(out, '\n');
    }
    const struct value *missing = map_get(bundle->metadata, "missing");
    buffer_add_text(out, value_get_count(missing) > 0 ? "\n## What it lacks\n\n" : "");
    LIST_EACH (sentence, missing) {
        buffer_add_text(out, "- ");
        add_escaped_markdown(out, value_get_text(sentence));
        buffer_add_char(out, '\n');
    }
}

static struct value *create_reference(const char *id)
{
    return MAP({"@id", value_string(id)});
}

/* An id is a relative URI, and a directory's ends with a slash. */
static char *get_member_id(const struct member *member)
{
    struct buffer id = {0};
    for (const char *cursor = member->name; *cursor; cursor++) {
        bool is_plain = isalnum((unsigned char)*cursor) || strchr("/-._~", *cursor);
        buffer_printf(&id, is_plain ? "%c" : "%%%02X", (unsigned char)*cursor);
    }
    buffer_add_text(&id, member->kind == MEMBER_DIRECTORY ? "/" : "");
    return buffer_steal(&id);
}

static const char *get_media_type(const char *name)
{
    static const char *const types[][2] = {
        {".json", "application/json"}, {".yaml", "application/yaml"}, {".yml", "application/yaml"},
        {".csv", "text/csv"},          {".html", "text/html"},        {".md", "text/markdown"}};
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (text_ends_with(name, types[i][0]))
            return types[i][1];
    }
    return nullptr;
}

/* Lists only the top two levels, because a sweep has thousands of files. */
static void add_data_entities(const struct bundle *bundle, struct value *graph, struct value *parts)
{
    for (size_t i = 0; i < bundle->count; i++) {
        const struct member *member = &bundle->members[i];
        if (member->kind == MEMBER_LINK || strchr(member->name, '/') != strrchr(member->name, '/'))
            continue;
        bool is_file = member->kind == MEMBER_FILE;
        autofree char *id = get_member_id(member);
        list_add(parts, create_reference(id));
        list_add(
            graph,
            MAP({"@id", value_string(id)}, {"@type", value_string(is_file ? "File" : "Dataset")},
                {"name", value_string(member->name)},
                {"contentSize", is_file ? value_printf("%ju", (uintmax_t)member->size) : nullptr},
                {"encodingFormat",
                 value_string(is_file ? get_media_type(member->name) : nullptr)}));
    }
}

static struct value *describe_action(const struct bundle *bundle)
{
    bool has_artifacts = text_equal(map_get_text(bundle->metadata, "artifacts"), "artifacts");
    double started = (double)bundle_get_timestamp(bundle);
    return MAP(
        {"@id", value_string("#run")}, {"@type", value_string("CreateAction")},
        {"name",
         value_printf("e2c %s of %s", map_get_text(bundle->metadata, "kind"), get_title(bundle))},
        {"startTime", format_iso_time(started)},
        {"endTime", format_iso_time(map_get_float(bundle->run, "ended", started))},
        {"actionStatus", create_reference(text_equal(map_get_text(bundle->run, "status"), "ok")
                                              ? "http://schema.org/CompletedActionStatus"
                                              : "http://schema.org/FailedActionStatus")},
        {"instrument", create_reference("#e2c")},
        {"object", LIST(create_reference("scenario/"),
                        has_artifacts ? create_reference("artifacts/") : nullptr)},
        {"result", create_reference("results/")});
}

struct value *bundle_create_ro_crate(const struct bundle *bundle)
{
    autovalue struct value *started = format_iso_time((double)bundle_get_timestamp(bundle));
    const char *kind = map_get_text(bundle->metadata, "kind");
    struct value *parts = value_list();
    struct value *graph = LIST(
        MAP({"@id", value_string(RO_CRATE_NAME)}, {"@type", value_string("CreativeWork")},
            {"conformsTo", create_reference("https://w3id.org/ro/crate/1.1")},
            {"about", create_reference("./")}),
        MAP({"@id", value_string("./")}, {"@type", value_string("Dataset")},
            {"name", value_printf("%s, %s", get_title(bundle), value_get_text(started))},
            {"description", value_printf("The inputs and results of an e2c %s of the scenario %s. "
                                         "README.md says how to run it again.",
                                         kind, get_title(bundle))},
            {"datePublished", value_ref(started)}, {"license", create_reference("#license")},
            {"mentions", create_reference("#run")}, {"hasPart", parts}),
        MAP({"@id", value_string("#license")}, {"@type", value_string("CreativeWork")},
            {"name", value_string("Not stated")},
            {"description", value_string("The terms are those that the authors give, in the "
                                         "scenario's files or where they publish this archive.")}),
        MAP({"@id", value_string("#e2c")}, {"@type", value_string("SoftwareApplication")},
            {"name", value_string("e2c")},
            {"version", value_ref(map_get(bundle->provenance->record, "e2c_version"))}),
        describe_action(bundle));
    add_data_entities(bundle, graph, parts);
    return MAP({"@context", value_string("https://w3id.org/ro/crate/1.1/context")},
               {"@graph", graph});
}
