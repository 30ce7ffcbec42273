#include "e2c/validity/validation.h"

#include "e2c/base/text.h"

static const char *const names[] = {
    [VALIDATE_QUICK] = "quick", [VALIDATE_FULL] = "full", [VALIDATE_NONE] = "none"};

const char *validation_name(enum validation validation)
{
    return names[validation];
}

bool validation_parse(const char *name, enum validation *validation)
{
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (text_equal(name, names[i])) {
            *validation = (enum validation)i;
            return true;
        }
    }
    return false;
}
