#include "e2c/base/secret.h"

#include <criterion/criterion.h>
#include <string.h>

Test(secret, is_masked_for_any_chunk_boundary)
{
    secret_add("a_password", "abab-1234", false);
    secret_add("b_password", "1234-abab-9", false);
    static const char text[] = "ababab-1234 abab-123 abab-1234-abab-9 abab-1234abab-1234 abab";
    for (size_t size = 1; size < sizeof text; size++) {
        autobuffer struct buffer pending = {0};
        autobuffer struct buffer out = {0};
        for (size_t offset = 0; offset < strlen(text); offset += size)
            secret_mask_chunk(&pending, text + offset, strnlen(text + offset, size), &out);
        secret_mask_chunk(&pending, nullptr, 0, &out);
        cr_assert_str_eq(buffer_get_text(&out),
                         "ab(hidden) abab-123 (hidden) (hidden)(hidden) abab");
    }
}

Test(secret, is_detected_by_name_and_value)
{
    cr_assert(secret_is_named("registry_password", "1"));
    cr_assert(secret_is_named("X-Api-Key", "abc"));
    cr_assert(secret_is_named("layers.cloud.Docker.registryPassword", "abc"));
    cr_assert(secret_is_named("HF_TOKEN", "a1b2c3d4"));
    cr_assert_not(secret_is_named("db_password", "{{ lookup('env', 'PW') }}"));
    cr_assert_not(secret_is_named("update_password", "on_create"));
    cr_assert_not(secret_is_named("password_file", "a1b2c3d4"));
    cr_assert_not(secret_is_named("ms_per_token", "12.53125"));
    cr_assert_not(secret_is_named("private_key", "~/.ssh/id_rsa"));
}
