#include "generators.h"

#include "running.h"

#include "e2c/base/text.h"
#include "e2c/workflow/schema.h"

[[nodiscard]] static int generate_workflow_schema(char *const *, struct error *)
{
    autovalue struct value *schema = workflow_build_schema();
    print_json(schema);
    return 0;
}

generator *generator_find(const char *name)
{
    if (text_equal(name, "__complete"))
        return generate_completions;
    if (text_equal(name, "__man-pages"))
        return generate_man_pages;
    return text_equal(name, "__workflow-schema") ? generate_workflow_schema : nullptr;
}
