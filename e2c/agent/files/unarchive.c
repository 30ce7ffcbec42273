/* The unarchive module, through the node's tar and unzip. */
#include "files.h"

#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

struct unarchive_job {
    const struct unarchive_request *args;
    char *src, *dest;
    bool is_zip, is_gzip;
    struct attributes attributes;
};

static void add_words(struct value *argv, const char *prefix, const struct value *words)
{
    LIST_EACH (word, words)
        list_add(argv, value_printf("%s%s", prefix, value_get_text(word)));
}

static struct value *build_tar_command(const struct unarchive_job *job, const char *action)
{
    /* Messages are parsed below, so they must not be translated. */
    struct value *argv = value_strings((const char *[]){
        "env", "LC_ALL=C", "tar", action, "--force-local", "--quoting-style=literal",
        "--show-transformed-names", "-f", job->src, "-C", job->dest, nullptr});
    add_words(argv, "", job->args->extra_opts);
    add_words(argv, "--exclude=", job->args->exclude);
    if (text_equal(action, "--extract") && job->args->keep_newer)
        list_add(argv, value_string("--keep-newer-files"));
    list_add(argv, value_string("--"));
    add_words(argv, "", job->args->include);
    return argv;
}

static struct value *build_unzip_command(const struct unarchive_job *job, bool extracts)
{
    struct value *argv = LIST(value_string("unzip"), value_string(extracts ? "-qo" : "-qqv"));
    if (extracts && job->args->keep_newer)
        list_add(argv, value_string("-u"));
    add_words(argv, "", extracts ? job->args->extra_opts : nullptr);
    list_add(argv, value_string(job->src));
    add_words(argv, "", job->args->include);
    if (value_get_count(job->args->exclude) > 0)
        list_add(argv, value_string("-x"));
    add_words(argv, "", job->args->exclude);
    if (extracts)
        list_add(argv, value_printf("-d%s", job->dest));
    return argv;
}

/* Returns the lines that `argv` prints. Takes ownership of `argv`. */
[[nodiscard]] static struct value *read_output_lines(struct value *argv, struct error *err)
{
    autovalue struct value *owned_argv = argv;
    scoped_utility struct utility program = {.argv = owned_argv};
    return utility_run_checked(&program, err) < 0 ? nullptr
                                                  : text_split(buffer_get_text(&program.out), '\n');
}

static bool is_relevant_difference(const struct unarchive_job *job, const char *difference)
{
    if (text_ends_with(difference, ": Uid differs"))
        return geteuid() == 0 && job->attributes.uid == (uid_t)-1;
    if (text_ends_with(difference, ": Gid differs"))
        return geteuid() == 0 && job->attributes.gid == (gid_t)-1;
    if (text_ends_with(difference, ": Mode differs"))
        return !job->attributes.mode;
    /* --strip-components leaves the top directory without a name. */
    return difference[0] && !text_starts_with(difference, "tar: : ") &&
           !text_starts_with(difference, "tar: Removing leading") &&
           !text_starts_with(difference, "tar: Ignoring unknown extended header");
}

[[nodiscard]] static int tar_differs(const struct unarchive_job *job, struct error *err)
{
    /* Comparing reads the whole archive, which is unnecessary for an empty destination. */
    autovalue struct value *present = directory_list(job->dest, err);
    if (value_get_count(present) == 0)
        return present ? 1 : -1;
    autovalue struct value *argv = build_tar_command(job, "--diff");
    scoped_utility struct utility program = {.argv = argv};
    if (utility_run(&program, err) < 0)
        return -1;
    buffer_add_text(&program.out, buffer_get_text(&program.errors));
    autovalue struct value *differences = text_split(buffer_get_text(&program.out), '\n');
    LIST_EACH (difference, differences) {
        if (is_relevant_difference(job, value_get_text(difference)))
            return 1;
    }
    return 0;
}

static bool has_crc(const char *path, uint32_t expected)
{
    uint32_t crc = 0;
    autoclose int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    autofree unsigned char *bytes = xmalloc(TRANSFER_STEP);
    ssize_t count = -1;
    while (fd >= 0 && (count = read_all(fd, bytes, TRANSFER_STEP)) > 0)
        crc = crc32_z(crc, (const Bytef *)bytes, (size_t)count);
    return count == 0 && crc == expected;
}

/* Also lists the members, from lines of length, method, size, ratio, date, time, CRC and name. */
[[nodiscard]] static int zip_differs(const struct unarchive_job *job, struct value *members,
                                     struct error *err)
{
    autovalue struct value *lines = read_output_lines(build_unzip_command(job, false), err);
    bool differs = false;
    LIST_EACH (line, lines) {
        char crc[16];
        int used = 0;
        if (sscanf(value_get_text(line), "%*s %*s %*s %*s %*s %*s %15s%*2[ ]%n", crc, &used) != 1 ||
            !used)
            continue;
        const char *name = value_get_text(line) + used;
        autofree char *path = xasprintf("%s/%s", job->dest, name);
        list_add(members, value_string(name));
        if (!differs && !text_equal(get_path_state(path), "link"))
            differs = text_ends_with(name, "/")
                          ? !path_is_directory(path)
                          : !has_crc(path, (uint32_t)strtoul(crc, nullptr, 16));
    }
    return lines ? differs : -1;
}

[[nodiscard]] static int list_tar(const struct unarchive_job *job, struct value *members,
                                  struct error *err)
{
    autovalue struct value *lines = read_output_lines(build_tar_command(job, "--list"), err);
    LIST_EACH (line, lines) {
        const char *name = value_get_text(line) + strspn(value_get_text(line), "/");
        if (name[0])
            list_add(members, value_string(name));
    }
    return lines ? 0 : -1;
}

/* Applies them to each member and its parent directories, but never through a symlink. */
[[nodiscard]] static int apply_attributes(const struct unarchive_job *job,
                                          const struct value *members, struct error *err)
{
    autoclose int top = open(job->dest, O_PATH | O_DIRECTORY | O_CLOEXEC);
    autovalue struct value *visited = value_map();
    int changed = 0;
    for (size_t i = value_get_count(members); changed >= 0 && i > 0; i--) {
        autofree char *name = path_normalize(value_get_text(list_get(members, i - 1)));
        while (changed >= 0 && !map_get(visited, name) &&
               !text_equal(path_get_basename(name), "..")) {
            map_set(visited, name, value_null());
            autofree char *path = xasprintf("%s/%s", job->dest, name);
            autofree char *parent = path_get_parent(name);
            autoclose int directory = directory_open_beneath(top, parent, false);
            if (directory >= 0 && !text_equal(get_path_state(path), "absent"))
                changed |= attributes_apply(&job->attributes, path, err);
            if (strchr(name, '/')) {
                free(name);
                name = STEAL(parent);
            }
        }
    }
    return changed;
}

[[nodiscard]] static int examine_source(struct unarchive_job *job, struct error *err)
{
    char magic[2] = "";
    if (!path_is_directory(job->dest))
        return error_set(err, "dest '%s' must be an existing dir", job->dest);
    autoclose int fd = open(job->src, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? -1 : read_all(fd, magic, sizeof magic);
    if (count <= 0)
        return count < 0 ? error_errno(err, "cannot read the archive %s", job->src)
                         : error_set(err, "the archive is empty");
    job->is_zip = memcmp(magic, "PK", sizeof magic) == 0;
    job->is_gzip = memcmp(magic, "\x1f\x8b", sizeof magic) == 0;
    return attributes_read(&job->args->attributes, &job->attributes, err);
}

/* Returns whether anything changed, or -1. */
[[nodiscard]] static int unpack_archive(const struct unarchive_job *job, struct value *members,
                                        struct error *err)
{
    int changed = job->is_zip ? zip_differs(job, members, err) : tar_differs(job, err);
    if (changed > 0) {
        autovalue struct value *output_text = read_output_lines(
            job->is_zip ? build_unzip_command(job, true) : build_tar_command(job, "--extract"),
            err);
        if (!output_text)
            return error_wrap(err, "failed to unpack to %s", job->dest);
    }
    const struct attributes *requested = &job->attributes;
    bool has_attributes =
        requested->mode || requested->uid != (uid_t)-1 || requested->gid != (gid_t)-1;
    bool needs_members = has_attributes || job->args->list_files;
    if (changed < 0 || (needs_members && !job->is_zip && list_tar(job, members, err) < 0))
        return -1;
    return changed | (has_attributes ? apply_attributes(job, members, err) : 0);
}

[[nodiscard]] static struct value *run_unarchive(const struct unarchive_request *args,
                                                 struct error *err)
{
    autofree char *src = expand_path(args->src);
    autofree char *dest = expand_path(args->dest);
    struct unarchive_job job = {args, src, dest};
    autovalue struct value *members = value_list();
    int changed = examine_source(&job, err) < 0 ? -1 : unpack_archive(&job, members, err);
    if (changed < 0)
        return nullptr;
    struct value *result = MAP({"changed", value_bool(changed)}, {"dest", value_string(dest)},
                               {"handler", value_string(job.is_zip    ? "ZipArchive"
                                                        : job.is_gzip ? "TgzArchive"
                                                                      : "TarArchive")},
                               {"files", args->list_files ? value_ref(members) : nullptr});
    return describe_path(result, dest);
}

int serve_unarchive(struct request *, const struct unarchive_request *args,
                    struct module_reply *reply, struct error *err)
{
    return set_module_result(reply, run_unarchive(args, err));
}
