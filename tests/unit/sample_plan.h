/* A small plan made without files or plugins, for selector tests and fuzzing.
 *
 *   node0     cloud.app.1.master.1, and also cloud.app.1.worker.3
 *   node1-2   cloud.app.1.worker.1-2          Cloud, App, 1_1, monitoring
 *   node3-6   edge.default.1.1-4              edge, Default, 2_1
 */
#pragma once

#include "e2c/plan/plan.h"

enum { SAMPLE_NODES = 7 };

struct sample {
    struct testbed testbed;
    struct service services[2];
    struct scenario scenario;
    struct node *nodes[SAMPLE_NODES];
    struct plan *plan;
};

static inline void sample_register(struct sample *sample, struct registration registration)
{
    autoerror struct error err = {0};
    if (plan_register(sample->plan, &registration, &err) < 0)
        abort();
}

static inline void sample_open(struct sample *sample)
{
    *sample = (struct sample){.testbed.name = (char *)"g5k"};
    sample->services[0] = (struct service){.name = (char *)"App",
                                           .layer = (char *)"Cloud",
                                           .layer_number = 1,
                                           .quantity = 3,
                                           .roles = LIST(value_string("monitoring"))};
    sample->services[1] = (struct service){.name = (char *)"Default",
                                           .layer = (char *)"edge",
                                           .layer_number = 2,
                                           .quantity = 4,
                                           .first_node = 3};
    for (size_t i = 0; i < ARRAY_LEN(sample->services); i++) {
        sample->services[i].number = 1;
        sample->services[i].testbed = &sample->testbed;
        sample->services[i].written_testbed = "g5k";
    }
    sample->scenario = (struct scenario){
        .services = sample->services, .service_count = 2, .node_count = SAMPLE_NODES};
    for (size_t i = 0; i < SAMPLE_NODES; i++) {
        autofree char *name = xasprintf("node%zu", i);
        sample->nodes[i] = node_create(name);
        sample->nodes[i]->address = xasprintf("10.0.0.%zu", i + 1);
    }
    sample->nodes[0]->address6 = xstrdup("fd00::1");
    sample->plan = plan_create(&sample->scenario, sample->nodes);

    const struct service *app = &sample->services[0];
    autovalue struct value *master_extras = LIST(MAP({"part", value_string("leader")}));
    autovalue struct value *worker_extras = LIST(
        value_map(), value_map(), MAP({"part", value_string("helper")}, {"slot", value_int(3)}));
    sample_register(sample,
                    (struct registration){app, {(size_t[]){0}, 1}, "Master", 80, master_extras});
    sample_register(
        sample, (struct registration){app, {(size_t[]){1, 2, 0}, 3}, "worker", 0, worker_extras});
    sample_register(sample, (struct registration){app + 1, {(size_t[]){3, 4, 5, 6}, 4}});
    autodiagnostics struct diagnostics diagnostics = {0};
    plan_finish(sample->plan, &diagnostics);
}

static inline void sample_close(struct sample *sample)
{
    plan_destroy(sample->plan);
    value_unref(sample->services[0].roles);
    for (size_t i = 0; i < SAMPLE_NODES; i++)
        node_destroy(sample->nodes[i]);
}
