/* The modules that the agent runs fill their requests by argument name. */
#include "../../e2c/workflow/model.h"
#include "../../e2c/workflow/module.h"

#include <criterion/criterion.h>

static struct value *create_sample(enum argument_type type)
{
    switch (type) {
    case ARGUMENT_BOOL:
        return value_bool(true);
    case ARGUMENT_INT:
        return value_int(1);
    case ARGUMENT_FLOAT:
        return value_float(0.5);
    case ARGUMENT_LIST:
        return LIST(value_string("text"));
    default:
        return value_string("text");
    }
}

/* The expected names are those that the modules pass as `local_names`. */
Test(module_requests, every_argument_has_a_field_of_its_type_or_is_local)
{
    autobuffer struct buffer local_arguments = {0};
    for (const struct module *const *module = module_table; *module; module++) {
        const struct operation_type *operation = operation_type_find((*module)->name);
        if (!operation)
            continue;
        for (const struct argument *argument = (*module)->arguments; argument->name; argument++) {
            [[gnu::cleanup(message_destroy)]] struct message_ref request =
                message_create(operation->get_request_type());
            autovalue struct value *args = MAP({argument->name, create_sample(argument->type)});
            autoerror struct error err = {0};
            if (message_update(request, args, &err) < 0)
                buffer_printf(&local_arguments, "%s.%s ", (*module)->name, argument->name);
        }
    }
    cr_assert_str_eq(buffer_get_text(&local_arguments),
                     "file.unsafe_writes replace.encoding unarchive.remote_src unarchive.copy "
                     "unarchive.creates unarchive.validate_certs unarchive.unsafe_writes ");
}
