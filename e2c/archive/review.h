/* Decides whether each file may be archived, and collects the reasons for rejection. */
#pragma once

#include "bundle.h"
#include "scan.h"

/* Returns whether an --exclude pattern matches `name` or one of its parent directories. */
bool review_is_excluded(struct bundle *bundle, const char *name);

/* Scans the last component of `name`, and `link_target`, which may be NULL, for secrets. */
void review_name(struct bundle *bundle, const char *name, const char *link_target);

/* Scans the file at `path`, and sets the source or masked content, `sha256` and `size` of `member`.
 * Secrets that cannot be masked are added to `bundle->rejections`. `locations` is as for
 * redact_content(). Returns the SHA-256 of the file on disk. */
[[nodiscard]] char *review_file(struct bundle *bundle, struct member *member, const char *path,
                                enum redact_mode redact_mode, struct value *locations,
                                struct error *err);

/* Adds the findings of `scan` that --accept does not cover to `bundle->rejections`. */
void review_add_rejections(struct bundle *bundle, const struct scan *scan);

/* Fails if `bundle->rejections` is not empty, or if an --exclude pattern matched nothing. */
[[nodiscard]] int review_finish(const struct bundle *bundle, struct error *err);
