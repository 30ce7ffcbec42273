/* The archive module, through the node's tar, zip and compressors. */
#include "files.h"

#include "../expand.h"
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct archive_job {
    const struct archive_request *args;
    const char *format;
    struct value *expanded, *excluded; /* the arguments, after globbing */
    struct value *targets, *missing;
    struct value *members;
    char *root; /* ends with a slash, or is empty */
    char *dest;
    bool has_members; /* false for a single compressed file */
};

static void archive_job_clear(struct archive_job *job)
{
    struct value *lists[] = {job->expanded, job->excluded, job->targets, job->missing,
                             job->members};
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        value_unref(lists[i]);
    free(job->root);
    free(job->dest);
}

static struct value *expand_globs(const struct value *patterns, bool *has_glob)
{
    struct value *paths = value_list();
    LIST_EACH (item, patterns) {
        autofree char *pattern = expand_path(value_get_text(item));
        if (!strpbrk(pattern, "*?")) {
            list_add(paths, value_string(pattern));
            continue;
        }
        *has_glob = true;
        [[gnu::cleanup(globfree)]] glob_t matches = {0};
        glob(pattern, 0, nullptr, &matches);
        for (size_t i = 0; i < matches.gl_pathc; i++)
            list_add(paths, value_string(matches.gl_pathv[i]));
    }
    return paths;
}

/* Shortens `*root` to its common ancestor with `path`. */
static void narrow_root(char **root, const char *path)
{
    size_t common_length = 0;
    for (size_t i = 0; path[i] && (!*root || (*root)[i] == path[i]); i++)
        common_length = path[i] == '/' ? i + 1 : common_length;
    free(*root);
    *root = xstrndup(path, common_length);
}

[[nodiscard]] static int read_archive_job(struct archive_job *job, struct error *err)
{
    const struct archive_request *args = job->args;
    bool has_glob = false;
    job->format = args->format ?: "gz";
    job->expanded = expand_globs(args->path, &has_glob);
    job->excluded = expand_globs(args->exclude_path, &(bool){false});
    const char *first = nullptr;
    size_t count = 0;
    LIST_EACH (item, job->expanded) {
        const char *path = value_get_text(item);
        if (list_has_text(job->excluded, path) || list_has_text(job->targets, path))
            continue;
        first = first ?: path;
        count++;
        narrow_root(&job->root, path);
        bool is_missing = text_equal(get_path_state(path), "absent");
        list_add(is_missing ? job->missing : job->targets, value_ref(item));
    }
    if (!first) {
        error_set(err, "Error, no source paths were found");
        return -1;
    }
    bool must_pack = has_glob || count > 1 || path_is_directory(first) || args->force_archive;
    if (must_pack && !args->dest) {
        error_set(err, "Error, must specify \"dest\" when archiving multiple files or trees");
        return -1;
    }
    job->dest = args->dest ? expand_path(args->dest) : xasprintf("%s.%s", first, job->format);
    job->has_members =
        must_pack || text_is_one_of(job->format, (const char *[]){"tar", "zip", nullptr});
    return 0;
}

static bool is_excluded(const struct archive_job *job, const char *path)
{
    struct stat member, archive;
    if (lstat(path, &member) == 0 && stat(job->dest, &archive) == 0 &&
        member.st_dev == archive.st_dev && member.st_ino == archive.st_ino)
        return true;
    LIST_EACH (pattern, job->args->exclusion_patterns) {
        if (fnmatch(value_get_text(pattern), path + strlen(job->root), FNM_NOESCAPE) == 0)
            return true;
    }
    return false;
}

/* As in Ansible, a named directory is not itself a member; its contents are. */
[[nodiscard]] static int add_members(struct archive_job *job, const char *path, bool is_named,
                                     struct error *err)
{
    bool is_directory =
        is_named ? path_is_directory(path) : text_equal(get_path_state(path), "directory");
    if (!(is_named && is_directory) && !is_excluded(job, path))
        list_add(job->members, value_string(path));
    if (!is_directory)
        return 0;
    autovalue struct value *names = directory_list(path, err);
    LIST_EACH (name, names) {
        autofree char *child = path_join(path, value_get_text(name));
        if (add_members(job, child, false, err) < 0)
            return -1;
    }
    return names ? 0 : -1;
}

[[nodiscard]] static int open_member_list(const struct archive_job *job, bool is_zip,
                                          struct error *err)
{
    autobuffer struct buffer names = {0};
    LIST_EACH (member, job->members) {
        const char *name = value_get_text(member) + strlen(job->root);
        if (is_zip && strchr(name, '\n'))
            return error_set(err, "zip cannot take the name '%s'; use another format", name);
        buffer_add_text(&names, name + strspn(name, "/"));
        buffer_add_char(&names, is_zip ? '\n' : '\0');
    }
    autoclose int fd = memfd_create("members", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, names.data, names.length) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot list the members of %s", job->dest);
    return steal_fd(&fd);
}

static struct value *build_archive_command(const struct archive_job *job)
{
    const char *format = job->format;
    const char *compressor = text_equal(format, "gz")    ? "gzip"
                             : text_equal(format, "bz2") ? "bzip2"
                                                         : format;
    if (text_equal(format, "zip"))
        return value_strings((const char *[]){"zip", "-q", "-X", "-nw", "-MM", "-", "-@", nullptr});
    if (!job->has_members)
        return LIST(value_string(compressor),
                    value_string(text_equal(format, "gz") ? "-nc" : "-c"));
    struct value *argv = value_strings(
        (const char *[]){"tar", "-c", "-f", "-", "--no-recursion", "--null", "-T", "-", nullptr});
    if (!text_equal(format, "tar"))
        list_add(argv, value_printf("--%s", compressor));
    return argv;
}

[[nodiscard]] static int write_archive(const struct archive_job *job, int output, struct error *err)
{
    const char *source_path = value_get_text(list_get(job->targets, 0));
    bool is_zip = text_equal(job->format, "zip");
    autoclose int input = job->has_members ? open_member_list(job, is_zip, err)
                                           : open(source_path, O_RDONLY | O_CLOEXEC);
    if (input < 0)
        return job->has_members ? -1 : error_errno(err, "cannot read %s", source_path);
    autovalue struct value *argv = build_archive_command(job);
    scoped_utility struct utility program = {argv, job->root[0] ? job->root : nullptr, input,
                                             output};
    int status = utility_run(&program, err);
    /* tar exits with 1 if a file, such as a log, grew meanwhile. That matters only if the file is
     * to be removed. */
    bool is_tar = job->has_members && !is_zip;
    if (status == 1 && is_tar && !job->args->remove)
        return 0;
    return status <= 0 ? status : utility_set_error(&program, status, err);
}

/* Returns whether the archive changed, or -1. */
[[nodiscard]] static int create_archive(struct request *request, struct archive_job *job,
                                        struct error *err)
{
    LIST_EACH (target, job->targets) {
        if (add_members(job, value_get_text(target), true, err) < 0)
            return -1;
    }
    scoped_temporary_file struct temporary_file temporary = {0};
    if (install_begin(request, &temporary, job->dest, &job->args->install, err) < 0 ||
        write_archive(job, temporary.fd, err) < 0)
        return -1;
    if (path_exists(job->dest)) {
        autoerror struct error ignored = {0};
        autofree char *old = digest_hash_file("sha1", job->dest, &ignored);
        autofree char *new = digest_hash_file("sha1", temporary.path, &ignored);
        if (text_equal(old, new))
            return 0;
    }
    return install_finish(&temporary, job->dest, &job->args->install, nullptr, err) < 0 ? -1 : 1;
}

/* Removes only what the archive contains: a directory with other content stays. */
[[nodiscard]] static int remove_members(const struct archive_job *job, struct error *err)
{
    for (size_t i = value_get_count(job->members); i > 0; i--) {
        const char *path = value_get_text(list_get(job->members, i - 1));
        if (text_equal(get_path_state(path), "directory"))
            rmdir(path);
        else if (tree_remove(path, err) < 0)
            return -1;
    }
    LIST_EACH (target, job->targets)
        rmdir(value_get_text(target));
    return 1;
}

static const char *get_dest_state(const struct archive_job *job)
{
    if (!path_exists(job->dest))
        return "absent";
    if (value_get_count(job->missing) > 0 && value_get_count(job->targets) > 0)
        return "incomplete";
    return job->has_members ? "archive" : "compress";
}

[[nodiscard]] static struct value *
run_archive(struct request *request, const struct archive_request *args, struct error *err)
{
    [[gnu::cleanup(archive_job_clear)]] struct archive_job job = {
        args, .targets = value_list(), .missing = value_list(), .members = value_list()};
    struct attributes attributes;
    if (attributes_read(&args->install.attributes, &attributes, err) < 0 ||
        read_archive_job(&job, err) < 0)
        return nullptr;
    int changed = value_get_count(job.targets) > 0 ? create_archive(request, &job, err) : 0;
    if (changed >= 0 && value_get_count(job.targets) > 0 && args->remove)
        changed |= remove_members(&job, err);
    if (changed >= 0 && path_exists(job.dest))
        changed |= attributes_apply(&attributes, job.dest, err);
    if (changed < 0)
        return nullptr;
    struct value *result =
        MAP({"changed", value_bool(changed)}, {"archived", value_ref(job.members)},
            {"dest", value_string(job.dest)}, {"dest_state", value_string(get_dest_state(&job))},
            {"arcroot", value_string(job.root)}, {"missing", value_ref(job.missing)},
            {"expanded_paths", value_ref(job.expanded)},
            {"expanded_exclude_paths", value_ref(job.excluded)});
    return describe_path(result, job.dest);
}

int serve_archive(struct request *request, const struct archive_request *args,
                  struct module_reply *reply, struct error *err)
{
    return set_module_result(reply, run_archive(request, args, err));
}
