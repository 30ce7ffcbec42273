#include "e2c/netem/shaping.h"

#include "e2c/base/text.h"
#include "shaping_daemon.h"
#include "state.h"
#include "taps.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* Rings are pinned memory, and all the nodes may be on one machine. */
    RING_BUDGET = 128 << 20,
    RING_MIN = 256 << 10,
    RING_MAX = 16 << 20,
};

[[nodiscard]] static int remove_shaping(struct shaping_state *state, struct error *err)
{
    const struct shaping_record *record = &state->record;
    if (!record->exists)
        return 0;
    shaping_daemon_stop(state->directory);

    /* If our daemon died and another deployment locked the device, its shaping is no longer
     * ours. */
    autoerror struct error claim_error = {0};
    autoclose int claim = device_claim(record->setup.device.index, &claim_error);
    if ((claim >= 0 || claim_error.code != EADDRINUSE) &&
        (record->uses_fallback ? taps_remove(&state->tc, record->had_hook, err)
                               : tree_uninstall(&state->tc, &record->root, err)) < 0)
        return -1;
    state_remove(state);
    return 0;
}

[[nodiscard]] static int claim_device(struct shaping_state *state,
                                      const struct shaping_request *request, struct error *err)
{
    if (shaping_daemon_start(state->directory, request, state->tc.ifindex, err) < 0) {
        if (err->code != EADDRINUSE)
            return -1;
        error_set(err, "another deployment, or another node of this one, shapes %s already",
                  request->device);
        return error_hint(err, "destroy the other deployment, or give each node a machine of its "
                               "own: a device carries one node's shaping");
    }
    /* An agent that was killed leaves its shaping behind. */
    if (taps_remove(&state->tc, true, err) < 0)
        return -1;
    return tree_uninstall(&state->tc, &(struct saved_root){0}, err);
}

[[nodiscard]] static int choose_backend(struct shaping_state *state, const char *requested_backend,
                                        struct error *err)
{
    struct shaping_record *record = &state->record;
    const char *obstacle;
    if (tree_prepare(&state->tc, &record->root, &obstacle, err) < 0)
        return -1;
    if (!obstacle)
        obstacle = text_equal(requested_backend, "fallback") ? "it was asked for"
                                                             : state->links.netem_limitation;
    if (!obstacle)
        return 0;
    if (text_equal(requested_backend, "netem"))
        return error_set(err, "netem was asked for, but %s", obstacle);
    if (!record->setup.device.is_ethernet)
        return error_set(err, "%s, and the user-space emulator needs Ethernet, which %s is not",
                         obstacle, record->setup.device.name);

    record->uses_fallback = true;
    snprintf(record->why_fallback, sizeof record->why_fallback, "%s", obstacle);
    bool splits_all = !relay_supports_large_packets();
    for (size_t i = 0; splits_all && i < state->links.count; i++)
        state->links.items[i].needs |= NEEDS_SPLIT;
    return taps_find_hook(&state->tc, &record->had_hook, err);
}

static bool exempts_login(const struct filter_set *set)
{
    for (size_t l = 0; l < set->login_count; l++) {
        for (size_t i = 0; i < 2 * set->links->count; i++) {
            if (login_connects_peer(&set->logins[l], set,
                                    &set->links->items[i / 2].addresses[i % 2]))
                return true;
        }
    }
    return false;
}

[[nodiscard]] static int check_peers_are_remote(const struct filter_set *set, struct error *err)
{
    for (size_t i = 0; i < 2 * set->links->count; i++) {
        const struct ip_address *address = &set->links->items[i / 2].addresses[i % 2];
        if (!is_local_address(set, address))
            continue;
        autofree char *text = ip_address_format(address);
        error_set(err, "its peer %s is this same machine, so no device carries the link", text);
        return error_hint(err, "give each node a machine of its own, or rehearse --on local");
    }
    return 0;
}

[[nodiscard]] static int build_backend(struct shaping_state *state, struct filter_set *set,
                                       struct error *err)
{
    struct shaping_record *record = &state->record;
    autofree bool *reached = xcalloc(state->links.count, sizeof *reached);
    if (record->uses_fallback) {
        if (taps_create(&state->tc, record->setup.taps, err) < 0 ||
            shaping_daemon_start_relay(state->directory, &record->setup, &state->links, err) < 0)
            return error_wrap(err, "%s, and the user-space emulator failed", record->why_fallback);
        memcpy(set->taps, record->setup.taps, sizeof set->taps);
    } else if (tree_build(&state->tc, &state->links, record->setup.device.frame, err) < 0) {
        return -1;
    }

    uint32_t parent = state_get_filter_parent(state);
    if (filters_add(&state->tc, parent, set, err) < 0 ||
        filters_read(&state->tc, parent, &state->links, reached, &record->filter_digest, err) < 0)
        return -1;
    record->spares_ssh = exempts_login(set);
    record->is_complete = true;
    return state_save(state, err);
}

/* Hashes the inputs of the filters and of the back end choice, other than the network. */
static uint64_t compute_context_digest(const struct shaping_request *request,
                                       const struct filter_set *set, const struct device *device)
{
    uint64_t digest = (uint64_t)device->index << 32 | device->frame;
    digest_bytes(&digest, set->sources, set->source_count * sizeof *set->sources);
    for (size_t i = 0; i < set->login_count; i++)
        digest_bytes(&digest, &set->logins[i],
                     offsetof(struct exempt_connection, port) + sizeof(uint16_t));
    if (request->backend)
        digest_bytes(&digest, request->backend, strlen(request->backend));
    return digest;
}

[[nodiscard]] static int set_up_shaping(struct shaping_state *state,
                                        const struct shaping_request *request,
                                        const struct device *device, struct filter_set *set,
                                        struct error *err)
{
    struct shaping_record *record = &state->record;
    size_t node_count = request->network->plan_node_count;
    state->links = links_expand(request->network);
    if (!state->links.count)
        return 0;
    if (check_peers_are_remote(set, err) < 0)
        return -1;
    for (size_t i = 0; request->physical_us && i < state->links.count; i++)
        state->links.items[i].physical_us = request->physical_us[state->links.items[i].peer];
    snprintf(record->digest, sizeof record->digest, "%s", request->network->digest);
    record->context_digest = compute_context_digest(request, set, device);
    record->setup.device = *device;
    free(STEAL(state->sources));
    for (size_t i = 0; i < set->source_count; i++)
        *APPEND(state->sources, record->source_count) = set->sources[i];
    record->setup.ring_bytes = MIN(MAX(RING_BUDGET / node_count, RING_MIN), RING_MAX);
    state->tc.ifindex = device->index;

    if (claim_device(state, request, err) == 0 &&
        choose_backend(state, request->backend, err) == 0 && state_save(state, err) == 0 &&
        build_backend(state, set, err) == 0)
        return 0;
    autoerror struct error undo_error = {0};
    shaping_daemon_stop(state->directory);
    if (remove_shaping(state, &undo_error) < 0)
        error_hint(err, "undoing it failed too: %s", undo_error.message);
    return -1;
}

static bool is_applied(const struct shaping_state *state, const char *digest, uint64_t context)
{
    if (!text_equal(state->record.digest, digest) || state->record.context_digest != context)
        return false;
    autoerror struct error ignored = {0};
    automessage struct network_reading reading = {0};
    return state_read_back(state, false, &reading, &ignored) == 0 && !reading.faults_count;
}

static void write_script(const struct shaping_state *state, const struct shaping_request *request,
                         const struct filter_set *set)
{
    struct tc tc = {.device = request->device, .script = request->script};
    autofree char *device = shell_quote(request->device);

    unsigned frame = state->record.setup.device.frame;
    autoerror struct error ignored = {0};

    tc_append_script(&tc, "#!/bin/sh\n# %s\nset -e\ndev=%s\n",
                     state->record.uses_fallback
                         ? "The netem equivalent of what the user-space emulator did here."
                         : "What e2c set up on this node.",
                     device);
    (void)tree_build(&tc, &state->links, frame, &ignored);
    (void)filters_add(&tc, ROOT_HANDLE, set, &ignored);
    state_write_event_script(state, request->network, &tc);
}

int shaping_apply(const char *directory, const struct shaping_request *request, struct error *err)
{
    autostate struct shaping_state state;
    autofree struct ip_address *sources = nullptr;
    struct filter_set set = {&state.links, .logins = request->logins,
                             .login_count = request->login_count};
    struct device device;
    if (state_open(&state, directory, err) < 0 || device_find(request->device, &device, err) < 0 ||
        list_local_addresses(&sources, &set.source_count, err) < 0)
        return -1;
    set.sources = sources;

    if (is_applied(&state, request->network->digest,
                   compute_context_digest(request, &set, &device))) {
        if (state_restore_links(&state, err) < 0)
            return -1;
    } else if (remove_shaping(&state, err) < 0 ||
               set_up_shaping(&state, request, &device, &set, err) < 0) {
        return -1;
    }
    if (request->script && state.record.exists)
        write_script(&state, request, &set);
    return 0;
}

int shaping_restore_links(const char *directory, struct error *err)
{
    autostate struct shaping_state state;
    if (state_open(&state, directory, err) < 0)
        return -1;
    bool had_edits = state.record.edits != EDITS_NONE;
    return state_restore_links(&state, err) < 0 ? -1 : had_edits;
}

int shaping_remove(const char *directory, struct error *err)
{
    autostate struct shaping_state state;
    if (state_open(&state, directory, err) < 0 || remove_shaping(&state, err) < 0)
        return -1;
    shaping_daemon_stop(directory); /* one that was started, but not yet recorded */
    return 0;
}

int shaping_read(const char *directory, bool with_links, struct network_reading *reading,
                 struct error *err)
{
    autostate struct shaping_state state;
    return state_open(&state, directory, err) < 0
               ? -1
               : state_read_back(&state, with_links, reading, err);
}

static bool uses_fallback(const char *directory)
{
    autoerror struct error ignored = {0};
    autostate struct shaping_state state;
    return state_open(&state, directory, &ignored) == 0 && state.record.uses_fallback;
}

void shaping_reset_statistics(const char *directory)
{
    autoerror struct error ignored = {0};
    if (uses_fallback(directory))
        (void)shaping_daemon_reset_statistics(directory, &ignored);
}

bool shaping_wait_for_emulator_exit(const char *directory)
{
    if (!uses_fallback(directory))
        return false;
    shaping_daemon_wait_for_end(directory);
    return true;
}
