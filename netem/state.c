#include "state.h"

#include "e2c/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define STATE_NAME "shaping.state"

[[nodiscard]] static int load_state(struct shaping_state *state, struct error *err)
{
    autofree char *path = path_join(state->directory, STATE_NAME);
    autobuffer struct buffer bytes = {0};
    struct shaping_record record = {0};
    if (!path_exists(path))
        return 0;
    if (file_read(path, INT32_MAX, &bytes, err) < 0)
        return -1;
    if (bytes.length >= sizeof record)
        memcpy(&record, bytes.data, sizeof record);
    size_t sources_size = record.source_count * sizeof *state->sources;
    if (bytes.length != sizeof record + sources_size + record.link_count * sizeof(struct link))
        return error_set(err, "%s is damaged", path);

    state->record = record;
    state->sources = memcpy(xmalloc(sources_size + 1), bytes.data + sizeof record, sources_size);
    buffer_drop_front(&bytes, sizeof record + sources_size);
    state->links = (struct links){(struct link *)buffer_steal(&bytes), record.link_count};
    state->tc.ifindex = record.setup.device.index;
    return 0;
}

int state_lock(struct shaping_state *state, struct error *err)
{
    autofree char *path = path_join(state->directory, "shaping.lock");
    state->lock = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (state->lock < 0 || TEMP_FAILURE_RETRY(flock(state->lock, LOCK_EX)) < 0)
        return error_errno(err, "cannot lock %s", path);
    return 0;
}

int state_open(struct shaping_state *state, const char *directory, struct error *err)
{
    *state = (struct shaping_state){directory};
    if (state_lock(state, err) < 0)
        return -1;
    if (tc_open(&state->tc, 0, state->record.setup.device.name, err) < 0)
        return -1;
    return load_state(state, err);
}

void state_close(struct shaping_state *state)
{
    tc_close(&state->tc);
    links_clear(&state->links);
    free(state->sources);
    close_fd(&state->lock);
}

/* Without fsync, since shaping does not outlive the kernel. */
int state_save(struct shaping_state *state, struct error *err)
{
    autofree char *path = path_join(state->directory, STATE_NAME);
    autofree char *temporary = xasprintf("%s.new", path);
    autobuffer struct buffer bytes = {0};
    state->record.exists = true;
    state->record.link_count = state->links.count;
    buffer_add(&bytes, &state->record, sizeof state->record);
    buffer_add(&bytes, state->sources, state->record.source_count * sizeof *state->sources);
    buffer_add(&bytes, state->links.items, state->links.count * sizeof(struct link));
    if (file_write(temporary, bytes.data, bytes.length, err) < 0)
        return -1;
    return rename(temporary, path) < 0 ? error_errno(err, "cannot write %s", path) : 0;
}

void state_remove(struct shaping_state *state)
{
    autofree char *path = path_join(state->directory, STATE_NAME);
    unlink(path);
    state->record = (struct shaping_record){0};
    links_clear(&state->links);
}

uint32_t state_get_filter_parent(const struct shaping_state *state)
{
    return state->record.uses_fallback ? EGRESS_HOOK : ROOT_HANDLE;
}
