/* Blobs, and chains of `put` requests on the real agent, with the test as the controller. */
#include "e2c/base/files.h"
#include "e2c/cluster/membership.h"
#include "e2c/cluster/upload.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_COUNT = 3, BLOB_SIZE = 2 * BLOB_CHUNK_SIZE + 1000 };

static char directory[] = "/tmp/e2c-broadcast-XXXXXX";
static uint8_t content[BLOB_SIZE];
static uint8_t record[BLOB_MAX_RECORD_SIZE];
static struct error err;

static void set_up(void)
{
    cr_assert(mkdtemp(directory) && chdir(directory) == 0);
    arc4random_buf(content, sizeof content);
}

static void tear_down(void)
{
    cluster_disconnect(cluster_get_controller_node());
    (void)tree_remove(directory, &err);
    error_clear(&err);
}

TestSuite(broadcast, .init = set_up, .fini = tear_down);

static const struct blob_segment content_segment = {.bytes = (const char *)content,
                                                    .size = BLOB_SIZE};

static bool compute_links(struct blob_reader reader, struct blob_digest *links)
{
    for (size_t i = 0; i < CHUNK_COUNT; i++) {
        if (!blob_hash_chunk(&reader, i, record, &links[i]))
            return false;
    }
    blob_link_digests(links, CHUNK_COUNT);
    return true;
}

Test(broadcast, the_digest_depends_on_the_bytes_and_not_on_the_segments)
{
    cr_assert_eq(file_write("middle", content + 10, BLOB_CHUNK_SIZE - 10, &err), 0);
    cr_assert_eq(file_write("empty", "", 0, &err), 0);
    const struct blob_segment segments[] = {
        {.path = "empty"},
        {.bytes = (const char *)content, .size = 10},
        {.path = "middle", .size = BLOB_CHUNK_SIZE - 10},
        {.path = "empty"},
        {.bytes = (const char *)content + BLOB_CHUNK_SIZE, .size = BLOB_SIZE - BLOB_CHUNK_SIZE},
    };
    struct blob_digest split[CHUNK_COUNT + 1] = {}, joined[CHUNK_COUNT + 1] = {};
    cr_assert(compute_links((struct blob_reader){segments, ARRAY_LEN(segments)}, split));
    cr_assert(compute_links((struct blob_reader){&content_segment, 1}, joined));
    cr_assert_arr_eq(split, joined, sizeof split);

    content[BLOB_SIZE - 1] ^= 1;
    cr_assert(compute_links((struct blob_reader){&content_segment, 1}, joined));
    cr_assert_arr_neq(split, joined, sizeof split[0]);
}

Test(broadcast, a_changed_file_yields_no_record)
{
    const struct blob_reader reader = {&(struct blob_segment){"file", .size = BLOB_SIZE}, 1};
    struct blob_digest links[CHUNK_COUNT + 1] = {};
    cr_assert_not(compute_links(reader, links), "the file does not exist");
    cr_assert_eq(file_write("file", content, BLOB_SIZE - 1, &err), 0);
    cr_assert_not(compute_links(reader, links), "the file is too short");
    cr_assert_eq(truncate("file", BLOB_SIZE + 1), 0);
    cr_assert_not(compute_links(reader, links), "the file is too long");
    cr_assert_eq(file_write("file", content, BLOB_SIZE, &err), 0);
    cr_assert(compute_links(reader, links));

    content[BLOB_CHUNK_SIZE] ^= 1;
    cr_assert_eq(file_write("file", content, BLOB_SIZE, &err), 0);
    struct blob_reader cursor = reader;
    cr_assert_eq(blob_read_record(&cursor, links, 0, record), BLOB_MAX_RECORD_SIZE);
    cr_assert_eq(blob_read_record(&cursor, links, 1, record), 0);
}

static void write_item(struct call *call, struct transfer_item item)
{
    cr_assert_eq(call_write_item(call, MESSAGE_REF(transfer_item, &item), &err), 0);
}

static const struct transfer_item *read_item(struct call *call)
{
    const struct transfer_item *item = transfer_read_item(call, &err);
    cr_assert_not_null(item, "%s", err.message);
    return item;
}

/* Starts a `put` of the file `name` that listens on `address`. */
static struct call *start_member(const char *name, const char *address, uint16_t *port)
{
    struct node *node = cluster_get_controller_node();
    cr_assert_eq(cluster_connect(node, &err), 0, "%s", err.message);
    autofree char *path = path_join(directory, name);
    struct call *call = cluster_start_call(
        node, put_rpc(&(struct put_request){.dest = path, .size = BLOB_SIZE}, nullptr));
    read_item(call);
    write_item(call, (struct transfer_item){.is_unchanged = {false, true}});
    write_item(call, (struct transfer_item){
                         .invitation = &(struct broadcast_invitation){.listen_address = address}});
    *port = read_item(call)->port.value;
    return call;
}

static void finish_member(struct call *call, const char *name, size_t first_index,
                          const struct blob_digest *links)
{
    struct blob_reader reader = {&content_segment, 1};
    for (size_t i = first_index; i < CHUNK_COUNT; i++)
        cr_assert_eq(call_write(call, record, blob_read_record(&reader, links, i, record), &err),
                     0);
    write_item(call, (struct transfer_item){});
    cr_assert_eq(call_wait(call, &err), 0, "%s", err.message);
    autobuffer struct buffer written = {0};
    cr_assert_eq(file_read(name, SIZE_MAX, &written, &err), 0);
    cr_assert(written.length == BLOB_SIZE && memcmp(written.data, content, BLOB_SIZE) == 0);
}

enum fault { NO_FAULT, WRONG_KEY, FORGED_CONTENT };

/* Runs a chain of two, checks both files, and returns the number of chunks that the second member
 * accepted from the first. */
static size_t run_chain(const char *address, enum fault fault)
{
    uint16_t first_port = 0, second_port = 0;
    scoped(call) struct call *first = start_member("first", address, &first_port);
    scoped(call) struct call *second = start_member("second", address, &second_port);
    if (first_port == 0)
        return SIZE_MAX;
    struct blob_digest links[2][CHUNK_COUNT + 1] = {};
    cr_assert(compute_links((struct blob_reader){&content_segment, 1}, links[1]));
    content[0] ^= fault == FORGED_CONTENT;
    cr_assert(compute_links((struct blob_reader){&content_segment, 1}, links[0]));

    char key[BROADCAST_KEY_SIZE] = {};
    struct broadcast_route route = {.digest = {(const char *)links[0], sizeof links[0][0]},
                                    .key = {key, sizeof key},
                                    .size = BLOB_SIZE,
                                    .has_downstream = true};
    write_item(first, (struct transfer_item){.route = &route});
    key[0] = (char)(fault == WRONG_KEY);
    route.digest.data = (const char *)links[1];
    route.position = 1;
    route.upstream_address = address;
    route.upstream_port = first_port;
    route.has_downstream = false;
    write_item(second, (struct transfer_item){.route = &route});

    cr_assert_eq(read_item(first)->progress->chunk_count, 0);
    finish_member(first, "first", 0, links[0]);
    content[0] ^= fault == FORGED_CONTENT;
    size_t accepted_count = read_item(second)->progress->chunk_count;
    finish_member(second, "second", accepted_count, links[1]);
    return accepted_count;
}

Test(broadcast, a_member_forwards_over_ipv4)
{
    cr_assert_eq(run_chain("127.0.0.1", NO_FAULT), CHUNK_COUNT);
}

Test(broadcast, a_member_forwards_over_ipv6)
{
    size_t accepted_count = run_chain("::1", NO_FAULT);
    if (accepted_count == SIZE_MAX)
        cr_skip_test("this machine has no IPv6 loopback address");
    cr_assert_eq(accepted_count, CHUNK_COUNT);
}

Test(broadcast, a_member_with_a_wrong_key_receives_nothing)
{
    cr_assert_eq(run_chain("127.0.0.1", WRONG_KEY), 0);
}

Test(broadcast, a_member_that_has_the_key_cannot_forge_content)
{
    cr_assert_eq(run_chain("127.0.0.1", FORGED_CONTENT), 0);
}
