#include "bundle.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/secret_store.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LISTED_OMISSIONS = 20 };

/* The range of zip timestamps. */
constexpr double earliest_time = 315532800;
constexpr double latest_time = 4354819199;

time_t bundle_get_timestamp(const struct bundle *bundle)
{
    double time = map_get_float(bundle->run, "started", 0);
    return (time_t)(time >= earliest_time && time <= latest_time ? time : earliest_time);
}

static int compare_members(const void *left, const void *right)
{
    return strcmp(((const struct member *)left)->name, ((const struct member *)right)->name);
}

static void sort_members(struct bundle *bundle)
{
    qsort(bundle->members, bundle->count, sizeof *bundle->members, compare_members);
}

static void clear_bundle(struct bundle *bundle)
{
    bundle_clear_members(bundle);
    listing_restore_modes(bundle->changed_modes);
    value_unref(bundle->changed_modes);
    value_unref(bundle->run);
}

/* Records what the manifest cannot (links, executable bits, empty directories), for
 * verification. */
static void describe_layout(struct bundle *bundle)
{
    autovalue struct value *parents = value_map();
    for (size_t i = 0; i < bundle->count; i++) {
        autofree char *parent = path_get_parent(bundle->members[i].name);
        map_set(parents, parent, value_null());
    }
    struct value *links = value_map();
    struct value *executables = value_list();
    struct value *directories = value_list();
    for (size_t i = 0; i < bundle->count; i++) {
        const struct member *member = &bundle->members[i];
        autofree char *name = escape_file_name(member->name);
        autofree char *target =
            member->kind == MEMBER_LINK ? escape_file_name(member->source) : nullptr;
        map_set(links, name, value_string(target));
        if (member->is_executable)
            list_add(executables, value_string(name));
        if (member->kind == MEMBER_DIRECTORY && !map_get(parents, member->name))
            list_add(directories, value_string(name));
    }
    map_set(bundle->metadata, "links", links);
    map_set(bundle->metadata, "executables", executables);
    map_set(bundle->metadata, "empty_folders", directories);
}

static void add_json(struct bundle *bundle, const char *name, const struct value *value)
{
    struct buffer text = {0};
    value_print_json(&text, value, (struct json_style){.indent = 2});
    buffer_add_char(&text, '\n');
    bundle_add_text(bundle, name, &text);
}

/* The descriptions quote the run's records and the names of omitted files. The name of a packed
 * file has been scanned, and must stay unchanged for `verify`. */
static void mask_description_sources(struct bundle *bundle)
{
    autovalue struct value *run = bundle->run;
    bundle->run = secret_mask_value(run);
    map_set(bundle->metadata, "missing", secret_mask_value(map_get(bundle->metadata, "missing")));
    struct value *files = value_map();
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        bool is_packed = !map_get(each->value, "left_out");
        map_put(files, is_packed ? value_ref(each->key) : secret_mask_value(each->key),
                is_packed ? value_ref(each->value) : secret_mask_value(each->value));
    }
    map_set(bundle->metadata, "files", files);
}

static void add_descriptions(struct bundle *bundle)
{
    struct buffer text = {0};
    mask_description_sources(bundle);
    sort_members(bundle);
    describe_layout(bundle);
    add_json(bundle, METADATA_NAME, bundle->metadata);
    bundle_print_readme(bundle, &text);
    bundle_add_text(bundle, "README.md", &text);
    autovalue struct value *ro_crate = bundle_create_ro_crate(bundle);
    add_json(bundle, RO_CRATE_NAME, ro_crate);
    sort_members(bundle);
    for (size_t i = 0; i < bundle->count; i++) {
        if (bundle->members[i].kind == MEMBER_FILE)
            manifest_add_line(&text, bundle->members[i].sha256, bundle->members[i].name);
    }
    bundle_add_text(bundle, MANIFEST_NAME, &text);
    sort_members(bundle);
}

[[nodiscard]] static int choose_container(const char *file, enum container *container,
                                          struct error *err)
{
    if (text_ends_with(file, ".tar.zst") || text_ends_with(file, ".tzst"))
        *container = CONTAINER_TAR_ZST;
    else if (text_ends_with(file, ".tar.gz") || text_ends_with(file, ".tgz"))
        *container = CONTAINER_TAR_GZ;
    else if (text_ends_with(file, ".zip"))
        *container = CONTAINER_ZIP;
    else
        return error_set(err, "the name '%s' must end in .tar.zst, .tar.gz or .zip", file);
    return 0;
}

[[nodiscard]] static int check_destination(const struct provenance *provenance, const char *file,
                                           struct error *err)
{
    autofree char *parent = path_get_parent(file);
    autofree char *real = path_resolve(parent, err);
    struct stat status;
    if (!real)
        return error_wrap(err, "cannot write %s", file);
    if (path_strip_prefix(real, provenance->results))
        return error_set(err, "%s would be inside the directory that it packs", file);
    if (stat(file, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, "%s exists and is not a regular file", file);
    if (path_exists(file) && status.st_size > 0 && !is_e2c_archive(file)) {
        error_set(err, "%s exists and is not an archive that e2c wrote", file);
        return error_hint(err, "choose another name with -o, or remove that file");
    }
    return 0;
}

/* Detects a file that changed after it was hashed, and a name that zip cannot represent. */
[[nodiscard]] static int check_written(const char *path, enum container container,
                                       struct error *err)
{
    autovalue struct value *problems =
        archive_verify(path, (struct archive_limits){INT64_MAX, INT64_MAX}, err);
    if (problems && value_get_count(problems) == 0)
        return 0;
    if (problems) {
        autofree char *first = archive_describe_problem(list_get(problems, 0));
        error_set(err, "the written archive failed verification (%s)", first);
    }
    return container != CONTAINER_ZIP
               ? -1
               : error_hint(err, "zip cannot represent every file name; .tar.zst can");
}

/* Uses O_TMPFILE where the file system supports it, so that SIGKILL leaves no temporary file. */
[[nodiscard]] static int write_atomically(const struct bundle *bundle, enum container container,
                                          const char *file, struct error *err)
{
    autofree char *parent = path_get_parent(file);
    autofree char *suffix = text_random_hex(8);
    autofree char *temporary = xasprintf("%s/.e2c-archive-%s.tmp", parent, suffix);
    autoclose int fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    bool has_name = fd < 0;
    if (has_name)
        fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(err, "cannot write %s", file);
    autofree char *path = has_name ? xstrdup(temporary) : xasprintf("/proc/self/fd/%d", fd);
    int result = bundle_write(bundle, container, fd, err);
    if (result == 0 && fsync(fd) < 0)
        result = error_errno(err, "a write failed");
    if (result < 0 || check_written(path, container, err) < 0)
        result = error_wrap(err, "cannot write %s", file);
    else if ((!has_name && linkat(AT_FDCWD, path, AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) < 0) ||
             rename(temporary, file) < 0)
        result = error_errno(err, "cannot write %s", file);
    if (result < 0)
        unlink(temporary);
    return result;
}

/* Only a run without a secret store has lost the values of --set. */
static void warn_if_killed(const struct bundle *bundle)
{
    const struct value *commands = map_get(bundle->run, "commands");
    autofree char *store_path = path_join(bundle->provenance->store, SECRET_STORE_NAME);
    if (path_exists(store_path) ||
        map_get(list_get(commands, value_get_count(commands) - 1), "exit_status"))
        return;
    LIST_EACH (secret, map_get(bundle->metadata, "secrets")) {
        if (text_equal(map_get_text(secret, "kind"), "set"))
            event_warning("the %s was killed, so files that it fetched may hold the value of %s",
                          map_get_text(bundle->metadata, "kind"), map_get_text(secret, "name"));
    }
}

static void report_limits(const struct bundle *bundle)
{
    uint64_t size = 0;
    for (size_t i = 0; i < bundle->count; i++)
        size += bundle->members[i].size;
    if (size > ARCHIVE_DEFAULT_BYTES)
        event_note("unpacking it requires --max-size %juG", (uintmax_t)(size >> 30) + 1);
    if (bundle->count >= ARCHIVE_DEFAULT_ENTRIES)
        event_note("unpacking it requires --max-files %zu", 2 * bundle->count);
}

static void report_omissions(const struct bundle *bundle)
{
    LIST_EACH (name, bundle->masked_names) {
        autofree char *printable = escape_file_name(value_get_text(name));
        event_warning("masked a secret in %s", printable);
    }
    MAP_EACH (each, map_get(bundle->metadata, "files")) {
        if (!text_equal(map_get_text(each->value, "left_out"), "linked"))
            continue;
        event_note("--include-linked packs the files behind links");
        break;
    }
    const struct value *missing = map_get(bundle->metadata, "missing");
    for (size_t i = 0; i < value_get_count(missing) && i < MAX_LISTED_OMISSIONS; i++)
        event_warning("%s", value_get_text(list_get(missing, i)));
    if (value_get_count(missing) > MAX_LISTED_OMISSIONS)
        event_warning("the archive's README.md lists %zu more omitted files",
                      value_get_count(missing) - MAX_LISTED_OMISSIONS);
    autovalue struct value *names = value_list();
    LIST_EACH (secret, map_get(bundle->metadata, "secrets"))
        list_add(names, value_ref(map_get(secret, "name")));
    autofree char *listed = text_join(names, ", ");
    if (*listed)
        event_note("masked, for `e2c reproduce --set` to supply: %s", listed);
    size_t accepted_count = value_get_count(bundle->options->accepted) -
                            list_has_text(bundle->options->accepted, "results/" SECRET_STORE_NAME);
    if (accepted_count + value_get_count(bundle->options->accepted_secrets) > 0)
        event_warning("what --accept or --accept-secret covers is in the archive, unmasked");
    if (!text_equal(map_get_text(bundle->run, "status"), "ok"))
        event_warning("the %s did not succeed: its status is '%s'",
                      map_get_text(bundle->metadata, "kind"),
                      map_get_text(bundle->run, "status") ?: "");
}

int archive_pack(const char *directory, const char *file, const struct archive_options *options,
                 struct error *err)
{
    enum container container = CONTAINER_TAR_ZST;
    if (choose_container(file, &container, err) < 0)
        return error_status(err, STATUS_USAGE);
    scoped(provenance) struct provenance *provenance = provenance_open(directory, err);
    if (!provenance || check_destination(provenance, file, err) < 0)
        return error_status(err, STATUS_USAGE);
    [[gnu::cleanup(clear_bundle)]] struct bundle bundle = {provenance, options,
                                                           .changed_modes = value_list()};
    autofree char *path =
        path_join(provenance->results, provenance->is_sweep ? "sweep.json" : "run.json");
    bundle.run = json_file_read(path, err);
    if (!bundle.run || bundle_collect(&bundle, err) < 0)
        return -1;
    add_descriptions(&bundle);
    if (write_atomically(&bundle, container, file, err) < 0)
        return -1;
    report_omissions(&bundle);
    warn_if_killed(&bundle);
    report_limits(&bundle);
    return 0;
}
