/* Maps paths on the author's machine to the workspace. A workflow may refer to its own files by a
 * path that was valid only there: an absolute one, one relative to the home or current directory,
 * or one that leads from the scenario to the artifacts through "..". */
#pragma once

#include "workspace.h"

struct path_mapping {
    const struct workspace *space;
    char *scenario, *artifacts;  /* the author's paths, or NULL */
    const struct value *outside; /* `outside_files` of the recorded options */
    bool was_reported;
};

struct path_mapping path_mapping_create(const struct workspace *space,
                                        const struct provenance *recorded,
                                        const struct value *outside_files);
void path_mapping_clear(struct path_mapping *mapping);

/* The access policy's path callback. Returns the workspace paths that the absolute `path` may
 * correspond to. */
NEVER_NULL struct value *path_mapping_find_copies(const char *path, void *context);
