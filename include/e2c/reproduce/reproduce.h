/* `e2c reproduce`: reruns an untrusted archive, confined to one directory. */
#pragma once

#include "e2c/archive/archive.h"
#include "e2c/base/value.h"

struct reproduce_options {
    const char *archive;
    const char *directory; /* must be empty or absent */
    const char *provider;  /* NULL for local */
    struct archive_limits limits;
    /* Lists of words, or NULL. */
    const struct value *command_line;
    const struct value *settings;           /* NAME=VALUE: secrets and --set values */
    const struct value *variables;          /* NAME=VALUE, for env lookups */
    const struct value *supplies;           /* NAME=FILE, for omitted files */
    const struct value *shared_directories; /* readable by the nodes and the scenario */
    const struct value *allowed_checks;     /* in addition to the recorded ones */
    bool force;
    bool allows_listed;      /* allows the accesses that are listed before the run */
    bool is_trusted;         /* allows every access, and confines neither nodes nor programs */
    bool asks_while_running; /* prompts at run time; disables the controller's Landlock ruleset */
    bool (*prompt)(const char *question); /* NULL if there is no terminal */
};

struct reproduction {
    char *original; /* the unpacked archive */
    char *rerun;    /* the new result or sweep directory, or NULL */
};

/* Returns the same values as run_deploy(). If nothing ran, the directory is left unchanged. It
 * changes the working directory and the environment, and may irreversibly restrict file access, so
 * the caller may afterwards only read that directory. */
[[nodiscard]] int run_reproduce(const struct reproduce_options *options,
                                struct reproduction *reproduction, struct error *err);
void reproduction_clear(struct reproduction *reproduction);
#define autoreproduction [[gnu::cleanup(reproduction_clear)]]
