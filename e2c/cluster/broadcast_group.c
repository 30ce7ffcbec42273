#include "broadcast_group.h"

#include "e2c/base/blocking.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <string.h>
#include <sys/param.h>

/* A group waits this long after its last new member, plus the time in which a slow node hashes an
 * old copy of the content. */
constexpr double JOIN_TIMEOUT_S = 1;
constexpr double NODE_HASH_BYTES_PER_S = 200e6;
/* From the end of a member's upload to the start of its next, on the controller. */
constexpr double RETURN_TIMEOUT_S = 0.1;

enum { CHUNKS_PER_BATCH = 128 };

static size_t candidate_count, waiting_count;
static size_t returning_count; /* former members that may begin an upload before return_deadline */
static double return_deadline;
static struct broadcast_group *open_groups;
static struct condition groups_changed;

static size_t count_returning(void)
{
    return clock_now() < return_deadline ? returning_count : 0;
}

void broadcast_add_candidate(struct upload *upload)
{
    upload->is_candidate = true;
    candidate_count++;
    returning_count -= returning_count > 0;
}

void broadcast_retain_candidate(struct upload *upload)
{
    upload->is_candidate = upload->is_chain_member = true;
    candidate_count++;
}

void broadcast_remove_candidate(struct upload *upload)
{
    if (upload->is_candidate && upload->is_chain_member) {
        returning_count = count_returning() + 1;
        return_deadline = clock_now() + RETURN_TIMEOUT_S;
    }
    if (upload->is_candidate && --candidate_count == 0)
        condition_wake(&groups_changed);
    upload->is_candidate = false;
}

size_t broadcast_count_possible_members(void)
{
    return candidate_count + waiting_count + count_returning();
}

/* Identifies files by path and size, so that per-host files are not read twice. */
static char *compute_identity(const struct blob_reader *blob)
{
    autoerror struct error impossible = {0};
    scoped(digest) struct digest *digest = digest_create("sha256", &impossible);
    for (size_t i = 0; i < blob->segment_count; i++) {
        const struct blob_segment *segment = &blob->segments[i];
        const char *path = segment->path ?: "";
        digest_add(digest, &segment->size, sizeof segment->size);
        digest_add(digest, path, strlen(path) + 1);
        digest_add(digest, segment->bytes, segment->path ? 0 : (size_t)segment->size);
    }
    return digest_finish_hex(digest);
}

static struct broadcast_group *find_or_open_group(const struct blob_reader *blob)
{
    autofree char *identity = compute_identity(blob);
    struct broadcast_group *group = open_groups;
    while (group && !text_equal(group->identity, identity))
        group = group->next_open;
    if (group)
        return group;
    group = xmalloc(sizeof *group);
    *group = (struct broadcast_group){.identity = STEAL(identity), .next_open = open_groups};
    open_groups = group;
    return group;
}

static void close_group(struct broadcast_group *group)
{
    struct broadcast_group **link = &open_groups;
    while (*link != group)
        link = &(*link)->next_open;
    *link = group->next_open;
    waiting_count -= group->member_count;
    group->state = GROUP_HASHING;
}

void broadcast_group_release(struct broadcast_group *group)
{
    if (!group || --group->references > 0)
        return;
    if (group->state == GROUP_OPEN)
        close_group(group);
    for (size_t i = 0; i < group->member_count; i++) {
        free(group->members[i]->address);
        free(group->members[i]);
    }
    free(group->members);
    free(group->links);
    free(group->identity);
    free(group);
}

struct hash_job {
    struct blob_reader blob;
    struct blob_digest *digests;
    size_t next_index, chunk_count;
    uint8_t *scratch;
    bool has_failed;
};

static void hash_batch(void *context)
{
    struct hash_job *job = context;
    size_t end = MIN(job->next_index + CHUNKS_PER_BATCH, job->chunk_count);
    for (; job->next_index < end && !job->has_failed; job->next_index++)
        job->has_failed = !blob_hash_chunk(&job->blob, job->next_index, job->scratch,
                                           &job->digests[job->next_index]);
}

/* Returns NULL if the blob cannot be read, or if this fiber is cancelled. */
static struct blob_digest *compute_links(struct blob_reader blob)
{
    size_t chunk_count = blob_count_chunks(blob_get_size(&blob));
    autofree struct blob_digest *links = xcalloc(chunk_count + 1, sizeof *links);
    autofree uint8_t *scratch = xmalloc(BLOB_CHUNK_SIZE);
    autoerror struct error cancellation = {0}; /* the caller's next wait reports it */
    struct hash_job job = {blob, links, .chunk_count = chunk_count, .scratch = scratch};
    while (job.next_index < chunk_count) {
        blocking_call(hash_batch, &job);
        if (job.has_failed || loop_sleep(0, &cancellation) < 0)
            return nullptr;
    }
    blob_link_digests(links, chunk_count);
    return STEAL(links);
}

static int compare_addresses(const void *left, const void *right)
{
    return strverscmp((*(struct broadcast_member *const *)left)->address,
                      (*(struct broadcast_member *const *)right)->address);
}

/* In address order, the chain enters each subnet once. */
static void build_chain(struct broadcast_group *group, struct blob_reader blob)
{
    close_group(group);
    qsort(group->members, group->member_count, sizeof(struct broadcast_member *),
          compare_addresses);
    for (size_t i = 0; i < group->member_count; i++)
        group->members[i]->position = i;
    arc4random_buf(group->key, sizeof group->key);
    group->links = group->member_count > 1 ? compute_links(blob) : nullptr;
    group->state = group->links ? GROUP_READY : GROUP_CANCELLED;
    condition_wake(&groups_changed);
}

static double get_close_time(const struct broadcast_group *group)
{
    if (candidate_count > 0)
        return group->deadline;
    return returning_count > 0 ? fmin(return_deadline, group->deadline) : 0;
}

struct broadcast_group *broadcast_group_join(struct upload *upload, uint16_t port,
                                             struct blob_reader blob, size_t *position,
                                             struct error *err)
{
    scoped(broadcast_group) struct broadcast_group *group = find_or_open_group(&blob);
    struct broadcast_member *member = xmalloc(sizeof *member);
    *member = (struct broadcast_member){xstrdup(upload->node->address), port};
    *APPEND(group->members, group->member_count) = member;
    group->references++;
    group->deadline =
        clock_now() + JOIN_TIMEOUT_S + (double)blob_get_size(&blob) / NODE_HASH_BYTES_PER_S;
    waiting_count++;
    broadcast_remove_candidate(upload);

    while (group->state == GROUP_OPEN && clock_now() < get_close_time(group)) {
        if (condition_wait_until(&groups_changed, get_close_time(group), err) < 0)
            return nullptr;
    }
    if (group->state == GROUP_OPEN)
        build_chain(group, blob);
    while (group->state == GROUP_HASHING) {
        if (condition_wait(&groups_changed, NO_DEADLINE, err) < 0)
            return nullptr;
    }
    *position = member->position;
    return STEAL(group);
}
