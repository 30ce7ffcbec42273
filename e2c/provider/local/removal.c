/* Every overlay leaves several directories, and some disks make each removal wait for a discard.
 * Threads let those waits overlap. */
#include "e2c/base/files.h"
#include "local.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mount.h>

constexpr int MAX_THREADS = 32;

struct removal {
    const struct value *paths;
    atomic_size_t next;
};

/* Failures are left to the removal of the whole directory, which follows. */
static void *run_removal_thread(void *context)
{
    struct removal *removal = context;
    for (const struct value *path = nullptr; (path = list_get(removal->paths, removal->next++));) {
        autoerror struct error ignored = {0};
        (void)tree_remove(value_get_text(path), &ignored);
    }
    return nullptr;
}

static void remove_paths(const struct value *paths)
{
    struct removal removal = {paths, 0};
    pthread_t threads[MAX_THREADS];
    size_t count = 0;
    while (count < MAX_THREADS && 2 * count < value_get_count(paths) &&
           pthread_create(&threads[count], nullptr, run_removal_thread, &removal) == 0)
        count++;
    while (count > 0)
        pthread_join(threads[--count], nullptr);
}

static struct value *list_children(const struct value *directories)
{
    struct value *children = value_list();
    LIST_EACH (directory, directories) {
        autoerror struct error ignored = {0};
        autovalue struct value *names = directory_list(value_get_text(directory), &ignored);
        LIST_EACH (name, names)
            list_add(children,
                     value_printf("%s/%s", value_get_text(directory), value_get_text(name)));
    }
    return children;
}

void overlay_root_remove(const struct supervisor *supervisor)
{
    autofree char *skeleton = path_join(supervisor->directory, "skeleton");
    autofree char *changes = path_join(supervisor->directory, "changes");
    umount2(skeleton, MNT_DETACH);
    umount2(changes, MNT_DETACH);
    autovalue struct value *top = LIST(value_string(changes));
    autovalue struct value *nodes = list_children(top);
    autovalue struct value *layers = list_children(nodes);
    remove_paths(layers);
    remove_paths(nodes);
}
