#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/tree.h"
#include "e2c/protocol/tree_file.h"

#include <criterion/criterion.h>
#include <string.h>

Test(tree, modes_change_as_chmod_changes_them)
{
    static const struct {
        const char *spec;
        mode_t before, after;
    } cases[] = {
        {"644", 0777, 0644},   {"u=rwX,go=", 0644, 0600},
        {"a+X", 0744, 0755},   {"a+X", S_IFDIR, S_IFDIR | 0111},
        {"g=u-w", 0700, 0750}, {"ug+s,o+t", 0, 07000},
        {"u=r", 04755, 0455},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autoerror struct error err = {0};
        mode_t mode = cases[i].before;
        cr_assert_eq(mode_change(cases[i].spec, &mode, &err), 0);
        cr_assert_eq(mode, cases[i].after, "%s gave %o", cases[i].spec, mode);
    }
    static const char *const faulty[] = {"", "rwx", "u", "u+z", "u+x,", "17777", "0648"};
    for (size_t i = 0; i < ARRAY_LEN(faulty); i++) {
        autoerror struct error err = {0};
        cr_assert_eq(mode_change(faulty[i], &(mode_t){0}, &err), -1, "'%s' passed", faulty[i]);
    }
}

Test(tree, a_pattern_with_many_stars_terminates)
{
    char name[200] = "";
    memset(name, 'a', sizeof name - 1);
    autovalue struct value *rules = LIST(value_string("- *a*a*a*a*a*a*a*a*a*a*a*a*a*a*b"),
                                         value_string("+ *a*a*a*a*a*a*a*a*a*a*a*a*a*[a-c]"));
    cr_assert_eq(tree_rules_match(rules, name, false, false), '+');
}

/* A sender that replays scripted items. */
struct script {
    struct value *items;
    size_t next;
};

[[nodiscard]] static const struct value *read_scripted_item(void *context, struct error *err)
{
    struct script *script = context;
    const struct value *item = list_get(script->items, script->next++);
    if (!item)
        error_set(err, "the connection was lost");
    return item;
}

[[nodiscard]] static int discard_item(void *, struct value *item, struct error *)
{
    value_unref(item);
    return 0;
}

static struct value *create_entry(const char *name, mode_t type, const char *target)
{
    return LIST(value_string(name), value_int(type | 0755), value_int(1), value_int(0),
                value_int(0), value_int(0), value_int(0), value_string(target));
}

static struct value *create_chunk(int index, bool is_last)
{
    return LIST(LIST(value_int(index), value_string("x"), value_bool(is_last)));
}

/* Takes ownership of both arguments. Checks that no file was written, and returns the error. */
static char *expect_receive_error(struct value *listing, struct value *chunks)
{
    char root[] = "/tmp/e2c-tree-XXXXXX";
    cr_assert_not_null(mkdtemp(root));
    autofree char *destination = path_join(root, "in/");
    autovalue struct value *items = LIST(listing, value_map(), chunks, value_map());
    const struct tree_options options = {.links = true};
    const struct tree_side side = {&(struct script){items}, read_scripted_item, discard_item};
    autoerror struct error err = {0}, other = {0};
    cr_assert_null(tree_receive(&side, destination, &options, &err));

    autovalue struct value *beside = directory_list(root, &other);
    autovalue struct value *inside = directory_list(destination, &other);
    (void)tree_remove(root, &other);
    LIST_EACH (name, beside)
        cr_assert_str_eq(value_get_text(name), "in");
    LIST_EACH (name, inside)
        cr_assert_str_eq(value_get_text(name), "link");
    return STEAL(err.message);
}

Test(tree, names_that_leave_the_destination_are_refused)
{
    static const char *const names[] = {"../f", "/f", "a/../../f", "..", ".", "", "a//f", "f/"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        autofree char *output_text = expect_receive_error(
            LIST(create_entry(names[i], S_IFREG, nullptr)), create_chunk(0, true));
        cr_assert_not_null(strstr(output_text, "no name in the tree"), "'%s': %s", names[i],
                           output_text);
    }
}

Test(tree, a_listed_link_is_not_written_through)
{
    autofree char *output_text = expect_receive_error(
        LIST(create_entry("link", S_IFLNK, ".."), create_entry("link/f", S_IFREG, nullptr)),
        create_chunk(1, true));
    cr_assert_not_null(strstr(output_text, "cannot write"), "%s", output_text);
}

Test(tree, only_complete_requested_files_are_stored)
{
    autofree char *unrequested =
        expect_receive_error(LIST(create_entry("f", S_IFREG, nullptr)), create_chunk(1, true));
    cr_assert_not_null(strstr(unrequested, "not asked for"), "%s", unrequested);
    autofree char *truncated =
        expect_receive_error(LIST(create_entry("f", S_IFREG, nullptr)), create_chunk(0, false));
    cr_assert_not_null(strstr(truncated, "middle of a file"), "%s", truncated);
}
