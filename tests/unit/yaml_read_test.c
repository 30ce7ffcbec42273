#include "e2c/base/files.h"
#include "e2c/base/yaml.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

static struct value *read_as_file(const char *bytes, size_t length, struct diagnostics *diagnostics)
{
    char path[] = "/tmp/e2c-yaml-XXXXXX";
    autoclose int fd = mkstemp(path);
    cr_assert(fd >= 0 && write_all(fd, bytes, length) == 0);
    struct value *value = yaml_file_read(path, diagnostics);
    unlink(path);
    return value;
}

static void expect_bytes_parse(const char *bytes, size_t length, const char *expected)
{
    autoerror struct error err = {0};
    autovalue struct value *value = value_from_yaml(bytes, length, &err);
    cr_assert_not_null(value, "%s: %s", bytes, err.message);
    autofree char *printed = value_to_text(value);
    cr_expect_str_eq(printed, expected);
}
#define EXPECT_PARSES(literal, expected) expect_bytes_parse(literal, sizeof(literal) - 1, expected)

static void expect_rejected(const char *text, int line, int column, const char *words)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    cr_assert_null(read_as_file(text, strlen(text), &diagnostics), "%.200s", text);
    const struct diagnostic *first = &diagnostics.items[0];
    autofree char *output_text =
        xasprintf("%s; %s", first->message, first->hint ? first->hint : "");
    cr_expect_not_null(strstr(output_text, words), "%s", output_text);
    cr_expect(!line || (first->location.line == line && first->location.column == column),
              "%d:%d %s", first->location.line, first->location.column, output_text);
}

Test(yaml_read, scalars_have_yaml_1_1_types)
{
    EXPECT_PARSES("[yes, Off, y, ~, '', 0644, 0x1F, 0b11, 1_000, -0, 089, 0o7]",
                  "[True, False, 'y', None, '', 420, 31, 3, 1000, 0, '089', '0o7']");
    EXPECT_PARSES("[1.50, .5, 1., 1e3, 1.0e+3, 1.0e3, -.inf, 1.2.3, ., '1', !!str 2, !!float 3]",
                  "[1.5, 0.5, 1.0, '1e3', 1000.0, '1.0e3', -inf, '1.2.3', '.', '1', '2', 3.0]");
    EXPECT_PARSES("- 1:00:00\n- 2:30\n- 2024-01-31\n- 99999999999999999999",
                  "['1:00:00', '2:30', '2024-01-31', '99999999999999999999']");
}

Test(yaml_read, own_keys_and_earlier_merges_win)
{
    EXPECT_PARSES("- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {z: 3, <<: [*a, *b]}",
                  "[{'x': 1, 'y': 1}, {'y': 2, 'z': 2}, {'y': 1, 'z': 3, 'x': 1}]");
}

Test(yaml_read, takes_files_as_editors_save_them)
{
    EXPECT_PARSES("\ufeff---\r\na: |\r\n  é\r\n...\r\n---\r\n", "{'a': 'é\\n'}");
    EXPECT_PARSES("\xff\xfe-\0 \0\xe9\0\x3d\xd8\x00\xde", "['é😀']");
    EXPECT_PARSES("\xfe\xff\0-\0 \0\xe9", "['é']");
    EXPECT_PARSES("# nothing\n", "None");
}

Test(yaml_read, keeps_locations_spellings_and_template_marks)
{
    static const char text[] = "mode: 0644\nlist:\n  - '{{ a }}'\n  - !unsafe ['{{ b }}']\n";
    autodiagnostics struct diagnostics diagnostics = {0};
    autovalue struct value *file = read_as_file(text, strlen(text), &diagnostics);
    const struct value *first = list_get(map_get(file, "list"), 0);
    cr_assert_not_null(first);
    cr_expect_str_eq(map_get(file, "mode")->spelling, "0644");
    cr_expect_eq(map_find_text(file, "list")->key->location.line, 2);
    cr_expect(first->is_template && first->location.line == 3 && first->location.column == 5);
    cr_expect_not(list_get(list_get(map_get(file, "list"), 1), 0)->is_template);

    autoerror struct error err = {0};
    autovalue struct value *data = value_from_yaml(text, strlen(text), &err);
    cr_expect_not(list_get(map_get(data, "list"), 0)->is_template);
}

Test(yaml_read, names_the_location_and_cause_of_syntax_errors)
{
    expect_rejected("a:\n\tb: 1\n", 2, 1, "tab");
    expect_rejected("a:\n  b: 1\n\tc: 2\n", 3, 1, "tab");
    expect_rejected("a:\n\u00a0\u00a0b: 1\n", 2, 1, "no-break space");
    expect_rejected("a: 1\nb: 2\na: 3\n", 3, 1, "duplicate key 'a': it is already given on line 1");
    expect_rejected("- msg: {{ x }}\n", 1, 8, "write \"{{ x }}\"");
    expect_rejected("- src: {{ dir }}/file\n", 1, 8, "needs quotes");
    expect_rejected("- src: {{ a | default('{') }}/file\n", 1, 8, "needs quotes");
    expect_rejected("- shell: echo a: b\n", 1, 16, "put quotes around");
    expect_rejected("- hosts: *.master\n", 1, 11, "put quotes around");
    expect_rejected("- shell: ! grep x y\n", 1, 10, "quotes");
    expect_rejected("a: \"open\nb: 1\n", 1, 4, "closing quote");
    expect_rejected("a: 1\n---\nb: 2\n", 2, 1, "second YAML document");
    expect_rejected("a: 1\nb: caf\xe9 au lait\n", 2, 8, "UTF-8");
    expect_rejected("a: 1\nb: \x1b[0m\n", 2, 4, "control characters");
    expect_rejected("a: 1\n\ufeffb: 2\n", 2, 1, "byte order mark");
    expect_rejected("\ufeff- msg: {{ x }}\r\n", 1, 8, "write \"{{ x }}\"");
    expect_rejected("a:\u00a0x\nb: 1\n", 1, 3, "no-break space follows");
    expect_rejected("```yaml\na: 1\n```\n", 1, 1, "Markdown");
    expect_rejected("a: &a [*a]\n", 1, 8, "no complete anchor");
}

Test(yaml_read, rejects_input_beyond_its_limits)
{
    autobuffer struct buffer nested = {0};
    for (int i = 0; i < 100000; i++)
        buffer_add_char(&nested, '[');
    expect_rejected(nested.data, 1, 101, "100 levels");

    autobuffer struct buffer chained = {0};
    autobuffer struct buffer doubled = {0};
    buffer_add_text(&chained, "- &a0 []\n");
    buffer_add_text(&doubled, "- &a0 []\n");
    for (int i = 1; i < 200; i++) {
        buffer_printf(&chained, "- &a%d [*a%d]\n", i, i - 1);
        buffer_printf(&doubled, "- &a%d [*a%d, *a%d]\n", i, i - 1, i - 1);
    }
    expect_rejected(chained.data, 0, 0, "100 levels");
    expect_rejected(doubled.data, 0, 0, "aliases expanded");

    autobuffer struct buffer large = {0};
    buffer_printf(&large, "a: 1%*s", 8 << 20, "");
    expect_rejected(large.data, 1, 1, "8 MiB");
}
