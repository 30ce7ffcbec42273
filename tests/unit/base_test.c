#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static void expect_prints(struct value *owned_value, const char *expected)
{
    autovalue struct value *value = owned_value;
    autofree char *text = value_to_text(value);
    cr_expect_str_eq(text, expected);
}

Test(value, prints_as_python_does)
{
    expect_prints(LIST(value_float(0.1 + 0.2), value_float(1e16), value_float(1e-5),
                       value_float(100), value_float(-0.0), value_float(0.0001)),
                  "[0.30000000000000004, 1e+16, 1e-05, 100.0, -0.0, 0.0001]");
    expect_prints(LIST(value_float(5e-324), value_float(1.5e300), value_float(1e23),
                       value_float(1799423250.666176), value_float(-120.25)),
                  "[5e-324, 1.5e+300, 1e+23, 1799423250.666176, -120.25]");
    expect_prints(MAP({"a", LIST(value_null(), value_bool(true))}, {"left out", nullptr},
                      {"it's", value_string("\"é'\n\x1b")}),
                  "{'a': [None, True], \"it's\": '\"é\\'\\n\\x1b'}");
}

Test(value, large_maps_keep_order_and_find_equal_keys)
{
    autovalue struct value *map = value_map();
    for (int i = 0; i < 1000; i++)
        map_put(map, value_int(i), value_int(-i));
    autovalue struct value *real = value_float(500);
    autovalue struct value *true_value = value_bool(true);
    cr_assert_eq(map_find(map, real)->value->integer, -500);
    cr_assert(map_remove_key(map, true_value));
    cr_assert_null(map_find(map, true_value));
    cr_assert_eq(map_find(map, real) - map->map.pairs, 499);
}

Test(json, round_trips_and_replaces_invalid_bytes)
{
    static const char text[] = "{\"b\": [1, 2.5, null, \"\\ud83d\\ude00\\n\"], \"a\": {}}";
    autoerror struct error err = {0};
    autovalue struct value *value = value_from_json(text, strlen(text), &err);
    autobuffer struct buffer out = {0};
    value_print_json(&out, value, (struct json_style){.ascii_only = true});
    cr_assert_str_eq(out.data, text);

    autovalue struct value *invalid = value_string("a\xff");
    buffer_clear(&out);
    value_print_json(&out, invalid, (struct json_style){0});
    cr_assert_str_eq(out.data, "\"a\xef\xbf\xbd\"");
    cr_assert_null(value_from_json("{", 1, &err));
}

Test(text, folds_names)
{
    autovalue struct value *names = text_split("node10 node9 gw node1 node8 n-2.g5k.fr n-1.g5k.fr "
                                               "10.0.0.1 10.0.0.2 solo7",
                                               ' ');
    autofree char *folded = text_fold_names(names);
    cr_assert_str_eq(folded, "node[1,8-10],gw,n-[1-2].g5k.fr,10.0.0.[1-2],solo7");
}

Test(text, splits_and_quotes_shell_words)
{
    autoerror struct error err = {0};
    expect_prints(shell_split("a 'b c'd \"e\\\"\\f\" g\\ h ''", &err),
                  "['a', 'b cd', 'e\"\\\\f', 'g h', '']");
    cr_assert_null(shell_split("echo 'open", &err));
    autofree char *quoted = shell_quote("it's $x");
    expect_prints(shell_split(quoted, &err), "[\"it's $x\"]");
}

Test(text, suggests_only_close_words)
{
    const char *const known[] = {"quantity", "repeat", "name", nullptr};
    cr_assert_str_eq(text_find_closest("quantiy", known), "quantity");
    cr_assert_str_eq(text_find_closest("nmae", known), "name");
    cr_assert_null(text_find_closest("image", known));
}

Test(text, escapes_control_characters_and_invalid_bytes)
{
    autobuffer struct buffer out = {0};
    text_add_printable(&out, "\x1b[2Jé\xff\xc2\x9b\n", 10);
    cr_assert_str_eq(out.data, "\\x1b[2Jé\\xff\\xc2\\x9b\n");
}

Test(digest, matches_published_vectors)
{
    autoerror struct error err = {0};
    autofree char *sum = digest_hash_bytes("sha1", "abc", 3, &err);
    cr_assert_str_eq(sum, "a9993e364706816aba3e25717850c26c9cd0d89d");
    autobuffer struct buffer out = {0};
    base64_add_encoded(&out, "foob", 4);
    cr_assert_eq(base64_add_decoded(&out, "Zm9v", 4, &err), 0);
    cr_assert_str_eq(out.data, "Zm9vYg==foo");
}

Test(files, removing_a_tree_follows_no_link)
{
    char root[] = "/tmp/e2c-unit-XXXXXX";
    cr_assert(mkdtemp(root) && chdir(root) == 0);
    autoerror struct error err = {0};
    cr_assert_eq(directory_create("gone/deep/", 0755, &err), 0);
    cr_assert_eq(directory_create("kept", 0755, &err), 0);
    cr_assert_eq(file_replace("kept/file", "data", 4, &err), 0);
    cr_assert(symlink("../../kept", "gone/deep/link") == 0 && symlink("kept", "link") == 0);
    cr_assert_eq(chmod("gone/deep", 0500), 0);

    cr_assert_eq(tree_remove("gone", &err), 0);
    cr_assert_eq(tree_remove("link/", &err), 0);
    expect_prints(directory_list(".", &err), "['kept']");
    autobuffer struct buffer content = {0};
    cr_assert_eq(file_read("kept/file", 3, &content, &err), -1);
    cr_assert_eq(err.code, EFBIG);
    cr_assert_eq(tree_remove(root, &err), 0);
}

Test(paths, prefix_matching_respects_path_components)
{
    cr_expect_str_eq(path_strip_prefix("/a/b/c", "/a"), "b/c");
    cr_expect_str_eq(path_strip_prefix("/a/b", "/a/"), "b");
    cr_expect_str_eq(path_strip_prefix("/a", "/a"), "");
    cr_expect_str_eq(path_strip_prefix("/a", "/"), "a");
    cr_expect_not(path_is_within("/ab", "/a"));
    cr_expect_not(path_is_within("/a", "/a/b"));
}

Test(paths, names_and_links_stay_in_their_tree)
{
    static const char *const escaping[] = {"", "/a", "a/", "a//b", ".", "a/../b", ".."};
    for (size_t i = 0; i < ARRAY_LEN(escaping); i++)
        cr_expect_not(path_is_safe_relative(escaping[i]), "%s", escaping[i]);
    cr_expect(path_is_safe_relative("a/.../..b"));
    cr_expect(link_is_confined("a/b/link", "../../c"));
    cr_expect_not(link_is_confined("a/link", "../../c"));
    cr_expect_not(link_is_confined("a/b/link", "c/../d"));
    cr_expect_not(link_is_confined("a/link", "/a"));
}
