/* Any text, as a task argument, a condition and a template file, ends in a result or an error. */
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/template/template.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static const char variables_text[] =
    "{\"count\": 5, \"half\": 0.5, \"flag\": true, \"void\": null, \"word\": \"Straße école\","
    " \"text\": \"one two\\n\\nthree\", \"nums\": [3, 1, 2, 3], \"names\": [\"bob\", \"Alice\"],"
    " \"conf\": {\"b\": 1, \"a\": {\"x\": [1, 2]}}, \"nodes\": [{\"name\": \"n1\", \"disks\": "
    "[1]}]}";

/* `self` is the input, and so is every file that it loads. */
[[nodiscard]] static int variable(void *context, const char *name, struct value **out,
                                  struct error *)
{
    *out = value_ref(map_get(context, name));
    return *out != nullptr;
}

[[nodiscard]] static struct value *lookup(void *context, const char *name,
                                          const struct value *terms, const struct value *,
                                          struct error *)
{
    if (text_equal(name, TEMPLATE_SOURCE_LOOKUP))
        return LIST(value_string("self.j2"), value_ref(map_get(context, "self")));
    return value_ref(terms);
}

static void ignore_use(const struct template_use *, void *)
{
}

static void expect_explained(bool failed, struct error *err)
{
    if (failed != (err->message != nullptr))
        abort();
    error_clear(err);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct error err = {0};
    autovalue struct value *original =
        value_from_json(variables_text, strlen(variables_text), &err);
    autovalue struct value *variables =
        value_from_json(variables_text, strlen(variables_text), &err);
    struct value *input = value_bytes(bytes, length);
    input->is_template = true;
    map_set(variables, "self", input);
    struct template_scope scope = {variable, lookup, variables};

    expect_explained(template_check(input, true, ignore_use, nullptr, &err) < 0, &err);
    autovalue struct value *result = template_expand(input, &scope, &err);
    bool is_costly = err.kind == ERROR_TEMPLATE_LIMIT;
    expect_explained(!result, &err);
    autobuffer struct buffer out = {0};
    if (!is_costly && length % 2)
        expect_explained(template_evaluate_condition(input, &scope, &err) < 0, &err);
    else if (!is_costly)
        expect_explained(template_render_file(input->string.text, length, "fuzz.j2",
                                              (struct template_file_options){.lstrip_blocks = true},
                                              &scope, &out, &err) < 0,
                         &err);

    map_remove(variables, "self");
    if (!value_equal(variables, original))
        abort();
    return 0;
}
