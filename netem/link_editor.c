#include "e2c/netem/link_editor.h"

#include "e2c/base/text.h"
#include "shaping_daemon.h"
#include "state.h"

/* The script is sent in one frame, and is read by people. */
constexpr size_t MAX_EVENT_SCRIPT_BYTES = 1 << 20;

struct link_editor {
    struct shaping_state state; /* its links are those that the back end holds */
    struct links staged;
    struct link_indexes changed; /* since the last commit */
};

static bool links_are_equivalent(const struct link *a, const struct link *b)
{
    return shape_equal(&a->shape, &b->shape) && a->leader == b->leader && a->sharers == b->sharers;
}

/* Copies the `changed` links from `target` to `state->links` and to the back end. */
[[nodiscard]] static int write_links(struct shaping_state *state, const struct links *target,
                                     const struct link_indexes *changed, bool skips_equal_links,
                                     struct error *err)
{
    const struct shaping_record *record = &state->record;
    autofree struct indexed_link *batch = nullptr;
    size_t batch_count = 0;
    for (size_t i = 0; i < changed->count; i++) {
        size_t index = changed->items[i];
        struct link *current = &state->links.items[index];
        const struct link *link = &target->items[index];
        if (skips_equal_links && links_are_equivalent(current, link))
            continue;
        if (record->uses_fallback)
            *APPEND(batch, batch_count) = (struct indexed_link){index, *link};
        else if (tree_change_link(&state->tc, index, skips_equal_links ? current : nullptr, link,
                                  record->setup.device.frame, err) < 0)
            return -1;
        *current = *link;
    }
    return batch_count ? shaping_daemon_set_links(state->directory, batch, batch_count, err) : 0;
}

struct link_editor *link_editor_open(const char *directory, const char *digest, struct error *err)
{
    scoped(link_editor) struct link_editor *editor = xcalloc(1, sizeof *editor);
    struct shaping_record *record = &editor->state.record;
    if (state_open(&editor->state, directory, err) < 0)
        return nullptr;
    if (record->exists && (!record->is_complete || !text_equal(record->digest, digest))) {
        error_set(err, "the node is not shaped as network.yaml now says");
        error_hint(err, "run `e2c network` first");
        return nullptr;
    }
    record->edits = EDITS_UNSAVED;
    if (record->exists && state_save(&editor->state, err) < 0)
        return nullptr;
    close_fd(&editor->state.lock);
    editor->staged = links_copy(&editor->state.links);
    return STEAL(editor);
}

void link_editor_destroy(struct link_editor *editor)
{
    if (!editor)
        return;
    state_close(&editor->state);
    links_clear(&editor->staged);
    free(editor->changed.items);
    free(editor);
}

void link_editor_stage(struct link_editor *editor, const struct link_update *update)
{
    links_update(&editor->staged, update, &editor->changed);
}

int link_editor_commit(struct link_editor *editor, struct error *err)
{
    int status = write_links(&editor->state, &editor->staged, &editor->changed, true, err);
    free(editor->changed.items);
    editor->changed = (struct link_indexes){0};
    return status;
}

int link_editor_save(struct link_editor *editor, struct error *err)
{
    if (!editor->state.record.exists)
        return 0;
    editor->state.record.edits = EDITS_SAVED;
    return state_lock(&editor->state, err) < 0 ? -1 : state_save(&editor->state, err);
}

int state_restore_links(struct shaping_state *state, struct error *err)
{
    struct shaping_record *record = &state->record;
    if (record->edits == EDITS_NONE)
        return 0;
    bool are_links_known = record->edits == EDITS_SAVED;
    record->edits = EDITS_UNSAVED;
    if (state_save(state, err) < 0)
        return -1;

    autolinks struct links base = links_copy(&state->links);
    struct link_indexes changed = {0};
    struct node_range every_peer = {.last = SIZE_MAX};
    links_update(&base, &(struct link_update){.peers = &every_peer, .peers_count = 1}, &changed);
    for (size_t i = 0; !are_links_known && i < base.count; i++)
        *APPEND(changed.items, changed.count) = i;
    int status = write_links(state, &base, &changed, are_links_known, err);
    free(changed.items);
    record->edits = EDITS_NONE;
    return status < 0 ? -1 : state_save(state, err);
}

void state_write_event_script(const struct shaping_state *state, const struct node_network *network,
                              const struct tc *tc)
{
    /* The script has the netem commands, whichever back end is in use. */
    struct link_editor editor = {.state = {.record.setup = state->record.setup,
                                           .links = links_copy(&state->links),
                                           .tc = *tc},
                                 .staged = links_copy(&state->links)};
    size_t max_length = tc->script->length + MAX_EVENT_SCRIPT_BYTES, index = 0;
    autoerror struct error impossible = {0};
    if (network->events_count)
        tc_append_script(tc, "exit\n\n# Events, timed from the start of launch.\n");
    for (; index < network->events_count && tc->script->length < max_length; index++) {
        tc_append_script(tc, "# at %g s\n", (double)network->events[index].at_us / 1e6);
        link_editor_stage(&editor, &network->events[index].update);
        (void)link_editor_commit(&editor, &impossible);
    }
    if (index < network->events_count)
        tc_append_script(tc, "# %zu more events are omitted.\n", network->events_count - index);
    links_clear(&editor.state.links);
    links_clear(&editor.staged);
}
