#include "files.h"

#include "../expand.h"
#include "e2c/base/files.h"

#include <limits.h>
#include <unistd.h>

int serve_expand(struct request *, const struct node_path *args, struct node_path *reply,
                 struct error *)
{
    reply->path = MESSAGE_OWN(reply, expand_path(args->path));
    return 0;
}

int set_module_result(struct module_reply *reply, struct value *result)
{
    reply->result = MESSAGE_OWN(reply, result);
    return result ? 0 : -1;
}

char *path_follow(const char *path)
{
    enum { LINKS_LIMIT = 40 };
    char *followed = xasprintf("%s", path);
    for (int i = 0; i < LINKS_LIMIT; i++) {
        char target[PATH_MAX] = "";
        if (readlink(followed, target, sizeof target - 1) < 0)
            break;
        autofree char *directory = path_get_parent(followed);
        free(followed);
        followed = path_join(directory, target);
    }
    return followed;
}

struct value *mark_result_failed(struct value *result, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *message = xvasprintf(format, args);
    va_end(args);
    map_set(result, "failed", value_bool(true));
    map_set(result, "msg", value_string(message));
    return result;
}
