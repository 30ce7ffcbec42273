/* The providers' lease states, in the form that release 0.1.0 stores. */
#include "e2c/base/yaml.h"
#include "e2c/provider/provider.h"

#include <criterion/criterion.h>
#include <string.h>

/* Returns nullptr if `stored` is rejected. */
static struct value *round_trip_state(const char *provider_name, const struct value *stored)
{
    const struct state_schema *schema = provider_find(provider_name)->state_schema;
    autoerror struct error err = {0};
    void *state = lease_state_from_value(schema, stored, &err);
    struct value *encoded = state ? lease_state_to_value(schema, state) : nullptr;
    lease_state_destroy(schema, state);
    return encoded;
}

static struct value *parse_yaml(const char *text)
{
    autoerror struct error err = {0};
    struct value *value = value_from_yaml(text, strlen(text), &err);
    cr_assert(value, "%s", err.message);
    return value;
}

Test(lease_state, every_stored_key_survives_a_round_trip)
{
    autovalue struct value *samples = parse_yaml(
        "local: {folder: /tmp/nodes}\n"
        "vm: {folder: /tmp/nodes}\n"
        "hosts: {agents: {a: {via: ssh, host: a}}, sudo: false}\n"
        "slurm: {folder: /tmp/e2c, borrowed: false, name: e2c-1, job: '7', nodes: [n1]}\n"
        "cloudlab: {portal: p, token_file: t, name: 'a,b', id: i, asked_at: 1.5, borrowed: true,\n"
        "           machines: [node0], agents: {}}\n"
        "g5k:\n"
        "  {api: a, user: u, round: 2, start: s, environment: e,\n"
        "   places: [{cluster: c, job: 0, host: h, has_root: true}, {cluster: d, job: 1}],\n"
        "   jobs: [{site: s, queue: q, types: [deploy], servers: [], clusters: {c: 1},\n"
        "           walltime: 60, name: x, was_sent: true, asked_at: 1.5, doubt_until: 2.5,\n"
        "           id: 7, state: running, starts_at: 3, nodes: [h], reason: r,\n"
        "           was_deployed: true, deployment: d, installed: [], is_open: true},\n"
        "          {site: t}]}\n");
    MAP_EACH (sample, samples) {
        autovalue struct value *encoded =
            round_trip_state(value_get_text(sample->key), sample->value);
        cr_expect(encoded && value_equal(encoded, sample->value), "%s",
                  value_get_text(sample->key));
    }
}

Test(lease_state, placement_without_a_job_is_rejected)
{
    autovalue struct value *stored = parse_yaml("{places: [{cluster: c, job: 1}], jobs: [{}]}");
    cr_assert_null(round_trip_state("g5k", stored));
}

Test(lease_state, new_state_is_empty_despite_keys_that_are_always_stored)
{
    for (const struct provider *const *provider = providers; *provider; provider++) {
        const struct state_schema *schema = (*provider)->state_schema;
        void *state = lease_state_create(schema);
        cr_expect(lease_state_is_empty(schema, state), "%s", (*provider)->name);
        lease_state_destroy(schema, state);
    }
}
