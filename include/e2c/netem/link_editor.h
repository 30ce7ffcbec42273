/* Changes the shapes of a node's links while they carry traffic, on either back end. Between
 * opening and saving it takes no lock and writes no file, so neither a reader nor the disk can
 * delay it. */
#pragma once

#include "e2c/netem/links.h"

struct link_editor;

/* `directory` is that of shaping_apply(), and is borrowed. Fails if the node is shaped from a
 * network other than `digest`. On a node that is not shaped, the editor has no links. */
[[nodiscard]] struct link_editor *link_editor_open(const char *directory, const char *digest,
                                                   struct error *err);
void link_editor_destroy(struct link_editor *editor);
DEFINE_SCOPED(link_editor, link_editor_destroy)

/* The update takes effect at the next commit. */
void link_editor_stage(struct link_editor *editor, const struct link_update *update);

/* Writes the links that the staged updates changed, and no others, to the back end. */
[[nodiscard]] int link_editor_commit(struct link_editor *editor, struct error *err);

/* Records the committed shapes as the ones that shaping_read() expects. Call it last. */
[[nodiscard]] int link_editor_save(struct link_editor *editor, struct error *err);
