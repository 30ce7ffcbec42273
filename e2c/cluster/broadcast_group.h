/* Collects the uploads that have the same content, and arranges them in a chain. */
#pragma once

#include "e2c/cluster/upload.h"

struct broadcast_member {
    char *address;
    uint16_t port;
    size_t position;
};

struct broadcast_group {
    size_t references;
    struct broadcast_member **members; /* in chain order once it is ready */
    size_t member_count;
    enum { GROUP_OPEN, GROUP_HASHING, GROUP_READY, GROUP_CANCELLED } state;
    struct blob_digest *links; /* see protocol/blob.h */
    uint8_t key[BROADCAST_KEY_SIZE];
    char *identity;
    double deadline; /* for further members */
    struct broadcast_group *next_open;
};

/* Makes `upload` a candidate, for which open groups wait; and ends that. */
void broadcast_add_candidate(struct upload *upload);
void broadcast_remove_candidate(struct upload *upload);

/* The items of a loop have no barrier between them, so a chain's members begin the next item at
 * different times. Groups therefore wait for an upload from this call until shortly after
 * broadcast_remove_candidate(). */
void broadcast_retain_candidate(struct upload *upload);

/* The number of candidates and of members of open groups: a bound on the next group's size. */
size_t broadcast_count_possible_members(void);

/* Adds `upload`, whose node listens on `port`, to the group for `blob`, and waits until that is
 * ready or cancelled. A group is cancelled if it has one member, or if the blob cannot be hashed.
 * Sets `*position` to the upload's index in `members`. */
[[nodiscard]] struct broadcast_group *broadcast_group_join(struct upload *upload, uint16_t port,
                                                           struct blob_reader blob,
                                                           size_t *position, struct error *err);
void broadcast_group_release(struct broadcast_group *group);
DEFINE_SCOPED(broadcast_group, broadcast_group_release)
