/* Any bytes as YAML: a value, or else a message. */
#include "e2c/base/yaml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autoerror struct error err = {0};
    autovalue struct value *value = value_from_yaml((const char *)data, size, &err);
    if (!value == !err.message)
        abort();
    return 0;
}
