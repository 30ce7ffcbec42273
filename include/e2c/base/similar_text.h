/* Folding of repeated diagnostics. Two are similar if they differ only in numbers, or in the node
 * names that precede the first ": ". */
#pragma once

#include "e2c/base/value.h"

/* A group of similar diagnostics is folded when it has more members than this. */
constexpr int FOLD_THRESHOLD = 3;

/* Returns a key that is equal for similar texts. */
NEVER_NULL char *similar_text_make_key(const char *text);

/* Filters a stream of `message` events; `groups` starts as an empty map. Returns false if `event`
 * is a duplicate or follows FOLD_THRESHOLD similar events, and should not be displayed. */
bool similar_messages_admit(struct value *groups, const struct value *event);

/* Returns a list with one summary message for each group with suppressed events since the last
 * call. */
NEVER_NULL struct value *similar_messages_summarize(struct value *groups);
