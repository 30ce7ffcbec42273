#include "files.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct value *timespec_to_value(struct timespec time)
{
    return value_float((double)time.tv_sec + (double)time.tv_nsec * 1e-9);
}

struct value *describe_status(const char *path, const struct stat *status)
{
    static const struct {
        const char *name;
        mode_t mask, bits;
    } tests[] = {
        {"isdir", S_IFMT, S_IFDIR},   {"ischr", S_IFMT, S_IFCHR},  {"isblk", S_IFMT, S_IFBLK},
        {"isreg", S_IFMT, S_IFREG},   {"isfifo", S_IFMT, S_IFIFO}, {"islnk", S_IFMT, S_IFLNK},
        {"issock", S_IFMT, S_IFSOCK}, {"wusr", S_IWUSR, S_IWUSR},  {"rusr", S_IRUSR, S_IRUSR},
        {"xusr", S_IXUSR, S_IXUSR},   {"wgrp", S_IWGRP, S_IWGRP},  {"rgrp", S_IRGRP, S_IRGRP},
        {"xgrp", S_IXGRP, S_IXGRP},   {"woth", S_IWOTH, S_IWOTH},  {"roth", S_IROTH, S_IROTH},
        {"xoth", S_IXOTH, S_IXOTH},   {"isuid", S_ISUID, S_ISUID}, {"isgid", S_ISGID, S_ISGID},
    };
    struct value *map = MAP(
        {"path", value_string(path)}, {"mode", value_printf("%04o", status->st_mode & MODE_BITS)},
        {"uid", value_int(status->st_uid)}, {"gid", value_int(status->st_gid)},
        {"size", value_int(status->st_size)}, {"inode", value_int((int64_t)status->st_ino)},
        {"dev", value_int((int64_t)status->st_dev)},
        {"nlink", value_int((int64_t)status->st_nlink)},
        {"atime", timespec_to_value(status->st_atim)},
        {"mtime", timespec_to_value(status->st_mtim)},
        {"ctime", timespec_to_value(status->st_ctim)});
    for (size_t i = 0; i < ARRAY_LEN(tests); i++)
        map_set(map, tests[i].name, value_bool((status->st_mode & tests[i].mask) == tests[i].bits));
    return map;
}

static void add_link(struct value *stat_result, const char *path)
{
    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof target - 1) < 0)
        return;
    autofree char *source = realpath(path, nullptr) ?: path_follow(path);
    map_set(stat_result, "lnk_source", value_string(source));
    map_set(stat_result, "lnk_target", value_string(target));
}

/* Uses the node's `file` program, if it is installed. */
static void add_mime(struct value *stat_result, const char *path)
{
    autovalue struct value *argv =
        value_strings((const char *[]){"file", "--brief", "--mime", "--", path, nullptr});
    scoped_utility struct utility program = {.argv = argv};
    autoerror struct error ignored = {0};
    autofree char *output_text =
        text_trim(utility_run(&program, &ignored) == 0 ? buffer_get_text(&program.out) : "");
    const char *charset = strstr(output_text, "; charset=");
    map_set(stat_result, "mimetype",
            charset ? value_bytes(output_text, (size_t)(charset - output_text))
                    : value_string("unknown"));
    map_set(stat_result, "charset", value_string(charset ? strchr(charset, '=') + 1 : "unknown"));
}

/* What lsattr shows. */
static void add_flags(struct value *stat_result, const char *path, mode_t mode)
{
    static const struct {
        int bit;
        char letter;
        const char *name;
    } known[] = {
        {FS_SYNC_FL, 'S', "synchronous"}, {FS_IMMUTABLE_FL, 'i', "immutable"},
        {FS_APPEND_FL, 'a', "append"},    {FS_NODUMP_FL, 'd', "nodump"},
        {FS_NOATIME_FL, 'A', "noatime"},  {FS_COMPR_FL, 'c', "compressed"},
        {FS_INDEX_FL, 'I', "indexed"},    {FS_EXTENT_FL, 'e', "extents"},
        {FS_NOCOW_FL, 'C', "nocow"},
    };
    int flags = 0;
    unsigned version = 0;
    autoclose int fd = S_ISREG(mode) || S_ISDIR(mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool is_known = fd >= 0 && ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0 &&
                    ioctl(fd, FS_IOC_GETVERSION, &version) == 0;
    struct buffer letters = {0};
    struct value *names = value_list();
    for (size_t i = 0; is_known && i < ARRAY_LEN(known); i++) {
        if (flags & known[i].bit) {
            buffer_add_char(&letters, known[i].letter);
            list_add(names, value_string(known[i].name));
        }
    }
    map_set(stat_result, "version", is_known ? value_printf("%u", version) : value_null());
    map_set(stat_result, "attributes", names);
    map_set(stat_result, "attr_flags", value_from_buffer(&letters));
}

[[nodiscard]] static int add_checksums(struct value *stat_result, const char *path,
                                       const struct stat_request *args, struct error *err)
{
    const char *algorithm = args->checksum_algorithm ?: "sha1";
    const char *const sums[][2] = {{"checksum", args->get_checksum ? algorithm : nullptr},
                                   {"md5", args->get_md5 ? "md5" : nullptr}};
    for (size_t i = 0; i < ARRAY_LEN(sums); i++) {
        autofree char *sum = sums[i][1] ? digest_hash_file(sums[i][1], path, err) : nullptr;
        if (sums[i][1] && !sum)
            return -1;
        map_set(stat_result, sums[i][0], value_string(sum));
    }
    return 0;
}

[[nodiscard]] static struct value *run_stat(const struct stat_request *args, struct error *err)
{
    autofree char *path = expand_path(args->path);
    struct stat status;
    if ((args->follow ? stat : lstat)(path, &status) < 0) {
        if (errno == ENOENT)
            return MAP({"stat", MAP({"exists", value_bool(false)})});
        error_errno(err, "cannot examine %s", path);
        return nullptr;
    }
    autovalue struct value *stat_result = describe_status(path, &status);
    autofree char *owner = get_name_for_id(false, status.st_uid);
    autofree char *group = get_name_for_id(true, status.st_gid);
    autovalue struct value *extra_fields =
        MAP({"exists", value_bool(true)}, {"blocks", value_int(status.st_blocks)},
            {"block_size", value_int(status.st_blksize)},
            {"device_type", value_int((int64_t)status.st_rdev)},
            {"readable", value_bool(access(path, R_OK) == 0)},
            {"writeable", value_bool(access(path, W_OK) == 0)},
            {"executable", value_bool(access(path, X_OK) == 0)}, {"pw_name", value_string(owner)},
            {"gr_name", value_string(group)});
    map_update(stat_result, extra_fields);
    if (S_ISLNK(status.st_mode))
        add_link(stat_result, path);
    if (S_ISREG(status.st_mode) && map_get_bool(stat_result, "readable", false) &&
        add_checksums(stat_result, path, args, err) < 0)
        return nullptr;
    if (args->get_mime)
        add_mime(stat_result, path);
    if (args->get_attributes)
        add_flags(stat_result, path, status.st_mode);
    return MAP({"stat", STEAL(stat_result)});
}

int serve_stat(struct request *, const struct stat_request *args, struct module_reply *reply,
               struct error *err)
{
    return set_module_result(reply, run_stat(args, err));
}
