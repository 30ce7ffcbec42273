/* One run of ansible-playbook, as a temporary directory: a play with one task, and one host per
 * call. */
#pragma once

#include "ansible.h"

struct ansible_play {
    char *directory;
    char *module;
    struct value *search_directories;
    struct value *hosts; /* the inventory: map from name to variables */
};

[[nodiscard]] struct ansible_play *ansible_play_create(const struct ansible_task *task,
                                                       struct error *err);

/* Removes the directory too. */
void ansible_play_destroy(struct ansible_play *play);

/* Returns true if ansible_play_add() can add `task` to `play`. */
bool ansible_play_accepts(const struct ansible_play *play, const struct ansible_task *task);

/* Adds `task`, and returns the name of its host. */
[[nodiscard]] char *ansible_play_add(struct ansible_play *play, const struct ansible_task *task,
                                     struct error *err);

/* Runs the play. Fails with Ansible's output if it exits with an error; some hosts may still have
 * results. */
[[nodiscard]] int ansible_play_run(const struct ansible_play *play, struct error *err);

/* Signals a running play to stop, along with its commands on the nodes. Returns true if there was a
 * process to signal. */
bool ansible_play_stop(const struct ansible_play *play);

/* Returns the result that Ansible registered for `host`, or NULL. */
struct value *ansible_play_get_result(const struct ansible_play *play, const char *host);
