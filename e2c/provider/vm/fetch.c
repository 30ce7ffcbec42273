/* Downloads the packages that guests need and the machine lacks with apt, which verifies the
 * signatures. Installs nothing, so it needs no root. */
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

static const struct {
    const char *directory;
    const char *description;
    const char *packages[3]; /* the first that apt knows: Debian's name, then Ubuntu's */
    const char *remedy;
} package_specs[] = {
    [CACHED_KERNEL] = {"kernel",
                       "readable kernel",
                       {"linux-image-amd64", "linux-image-generic"},
                       "install a distribution kernel, or name one with 'vm: {kernel: FILE}'"},
    [CACHED_BUSYBOX] = {"busybox",
                        "static busybox",
                        {"busybox-static"},
                        "install a static busybox"},
};

struct package_download {
    enum cached_package description;
    const char *work_directory; /* directory for temporary files */
    struct value *options;      /* for every call of apt */
};

char *cache_get_path(enum cached_package item)
{
    autofree char *cache = path_get_cache_directory();
    return xasprintf("%s/vm/%s", cache, package_specs[item].directory);
}

/* Takes ownership of `operands`. */
[[nodiscard]] static int run_apt(const struct package_download *fetch, const char *program,
                                 struct value *operands, struct buffer *out, struct error *err)
{
    struct value *words = value_copy(fetch->options);
    list_insert(words, 0, value_string(program));
    LIST_EACH (operand, operands)
        list_add(words, value_ref(operand));
    value_unref(operands);
    return run_tool(words, fetch->work_directory, out, err);
}

/* A kernel's metapackage only depends on the packages with its image and modules. */
static bool is_part_of_kernel(const char *package)
{
    return text_starts_with(package, "linux-image-") ||
           text_starts_with(package, "linux-modules-") ||
           text_starts_with(package, "linux-binary-");
}

[[nodiscard]] static int add_package_and_dependencies(const struct package_download *fetch,
                                                      const char *package, struct value *packages,
                                                      struct error *err)
{
    autobuffer struct buffer stderr_text = {0};
    if (run_apt(fetch, "apt-cache", LIST(value_string("depends"), value_string(package)),
                &stderr_text, err) < 0)
        return -1;
    if (!text_starts_with(buffer_get_text(&stderr_text), package))
        return error_set(err, "apt knows no package %s", package);
    list_add(packages, value_string(package));
    autovalue struct value *lines = text_split(buffer_get_text(&stderr_text), '\n');
    LIST_EACH (line, lines) {
        if (!text_starts_with(value_get_text(line), "  Depends: "))
            continue;
        const char *part = value_get_text(line) + strlen("  Depends: ");
        if (is_part_of_kernel(part) && !list_has_text(packages, part) &&
            add_package_and_dependencies(fetch, part, packages, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int download_packages(const struct package_download *fetch, struct error *err)
{
    for (const char *const *package = package_specs[fetch->description].packages; *package;
         package++) {
        autovalue struct value *operands = LIST(value_string("download"));
        if (add_package_and_dependencies(fetch, *package, operands, err) == 0)
            return run_apt(fetch, "apt-get", STEAL(operands), nullptr, err);
    }
    return -1;
}

/* The machine's package lists may be missing or stale, and only root may renew those. */
[[nodiscard]] static int download_with_private_lists(const struct package_download *fetch,
                                                     struct error *err)
{
    autofree char *partial = path_join(fetch->work_directory, "lists/partial");
    autofree char *settings = path_join(fetch->work_directory, "apt.conf");
    static const char no_hooks[] =
        "#clear APT::Update;\n#clear Acquire::IndexTargets::deb::DEP-11;\n";
    if (directory_create(partial, 0755, err) < 0 ||
        file_write(settings, no_hooks, strlen(no_hooks), err) < 0)
        return -1;
    list_add(fetch->options, value_printf("--config-file=%s", settings));
    list_add(fetch->options,
             value_printf("--option=Dir::State::Lists=%s/lists", fetch->work_directory));
    list_add(fetch->options, value_printf("--option=Dir::Cache=%s", fetch->work_directory));
    /* One broken source fails the update, but the package may come from another. */
    autoerror struct error update_error = {0};
    (void)run_apt(fetch, "apt-get", LIST(value_string("update"), value_string("--error-on=any")),
                  nullptr, &update_error);
    if (download_packages(fetch, err) == 0)
        return 0;
    return update_error.message ? error_copy(err, &update_error) : -1;
}

[[nodiscard]] static int index_modules(const char *root, struct error *err)
{
    /* Drivers for hardware that no guest has: a third of the size. */
    static const char *const unused[] = {"sound", "drivers/gpu", "drivers/media",
                                         "drivers/net/wireless"};
    autofree char *merged = path_join(root, "usr/lib/modules");
    autofree char *base = path_join(root, path_exists(merged) ? "usr" : ".");
    autofree char *modules = path_join(base, "lib/modules");
    autofree char *depmod = require_program("depmod", "kmod", err);
    autovalue struct value *releases = depmod ? directory_list(modules, err) : nullptr;
    LIST_EACH (release, releases) {
        for (size_t i = 0; i < ARRAY_LEN(unused); i++) {
            autofree char *path =
                xasprintf("%s/%s/kernel/%s", modules, value_get_text(release), unused[i]);
            if (tree_remove(path, err) < 0)
                return -1;
        }
        if (run_tool(value_strings(
                         (const char *[]){depmod, "-b", base, value_get_text(release), nullptr}),
                     nullptr, nullptr, err) < 0)
            return -1;
    }
    return releases ? 0 : -1;
}

[[nodiscard]] static int unpack_packages(const struct package_download *fetch, const char *root,
                                         struct error *err)
{
    autovalue struct value *names = directory_list(fetch->work_directory, err);
    if (!names)
        return -1;
    LIST_EACH (name, names) {
        if (text_ends_with(value_get_text(name), ".deb") &&
            run_tool(value_strings(
                         (const char *[]){"dpkg-deb", "-x", value_get_text(name), root, nullptr}),
                     fetch->work_directory, nullptr, err) < 0)
            return -1;
    }
    return fetch->description == CACHED_KERNEL ? index_modules(root, err) : 0;
}

[[nodiscard]] static int fetch_into(const char *target, enum cached_package item,
                                    const char *work_directory, struct error *err)
{
    autovalue struct value *options = LIST(value_string("--quiet"));
    struct package_download fetch = {item, work_directory, options};
    autofree char *root = path_join(work_directory, "root");
    if (tree_remove(work_directory, err) < 0 || directory_create(work_directory, 0755, err) < 0)
        return -1;
    if (download_packages(&fetch, err) < 0 &&
        (err->status == STATUS_INTERRUPTED || download_with_private_lists(&fetch, err) < 0))
        return -1;
    error_clear(err);
    if (unpack_packages(&fetch, root, err) < 0)
        return -1;
    return rename(root, target) < 0 ? error_errno(err, "cannot create %s", target) : 0;
}

/* Another e2c process may be downloading. */
[[nodiscard]] static int lock_directory(const char *directory, struct error *err)
{
    autoclose int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return error_errno(err, "cannot open %s", directory);
    while (flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        if (loop_sleep(0.1, err) < 0)
            return -1;
    }
    return steal_fd(&lock);
}

[[nodiscard]] static int fill_cache(enum cached_package item, const char *path, struct error *err)
{
    autofree char *apt = path_find_program("apt-get");
    if (!apt)
        return error_set(err, "there is no apt-get to fetch one with");
    event_note("this machine has no %s for vm nodes, so apt-get downloads one into %s, once",
               package_specs[item].description, path);
    autofree char *parent = path_get_parent(path);
    autofree char *directory =
        directory_create(parent, 0755, err) < 0 ? nullptr : path_resolve(parent, err);
    autoclose int lock = directory ? lock_directory(directory, err) : -1;
    if (lock < 0)
        return -1;
    if (path_exists(path))
        return 0;
    autofree char *work_directory = path_join(directory, "fetching");
    int result = fetch_into(path, item, work_directory, err);
    autoerror struct error ignored = {0};
    (void)tree_remove(work_directory, &ignored);
    return result;
}

int cache_fill(enum cached_package item, struct error *err)
{
    autofree char *path = cache_get_path(item);
    if (path_exists(path) || fill_cache(item, path, err) == 0)
        return 0;
    if (err->status == STATUS_INTERRUPTED)
        return -1;
    error_wrap(err, "vm nodes have no %s", package_specs[item].description);
    return err->hint ? -1 : error_hint(err, "%s", package_specs[item].remedy);
}
