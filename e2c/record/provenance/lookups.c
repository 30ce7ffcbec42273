#include "lookups.h"

#include "e2c/record/provenance/redact.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/digest.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>

enum { MAX_VALUE_BYTES = 4096, MAX_ID_DIGITS = 64 };

bool is_stored_id(const char *id)
{
    return id && *id && strlen(id) <= MAX_ID_DIGITS && !id[strspn(id, "0123456789abcdef")];
}

struct value *add_secret_record(struct value *secrets, const char *name, const char *kind)
{
    LIST_EACH (secret, secrets) {
        if (text_equal(map_get_text(secret, "name"), name) &&
            text_equal(map_get_text(secret, "kind"), kind))
            return secret;
    }
    struct value *secret = MAP({"name", value_string(name)}, {"kind", value_string(kind)});
    list_add(secrets, secret);
    return secret;
}

static bool contains_secret(const struct value *values)
{
    LIST_EACH (value, values) {
        autobuffer struct buffer text = {0};
        value_print(&text, value);
        autofree struct secret_span *spans = nullptr;
        if (secret_is_known(buffer_get_text(&text)) ||
            secret_find(buffer_get_text(&text), text.length, SECRET_KNOWN, &spans) > 0 ||
            redact_content("", &text, REDACT_INPUT, nullptr) != REDACT_CLEAN)
            return true;
    }
    return false;
}

static struct value *truncate_values(const struct value *values)
{
    struct value *truncated = value_list();
    LIST_EACH (value, values) {
        autobuffer struct buffer text = {0};
        value_print(&text, value);
        if (text.length <= MAX_VALUE_BYTES) {
            list_add(truncated, value_ref(value));
            continue;
        }
        autofree char *sum = compute_sha256(text.data, text.length);
        list_add(truncated,
                 MAP({"sha256", value_string(sum)}, {"size", value_int((int64_t)text.length)}));
    }
    return truncated;
}

/* Other lookups take names, which `reproduce` needs as they are. */
static struct value *mask_terms(const struct value *lookup)
{
    bool is_command = text_is_one_of(map_get_text(lookup, "lookup"),
                                     (const char *const[]){"pipe", "lines", nullptr});
    return (is_command ? secret_mask_arguments : secret_mask_value)(map_get(lookup, "terms"));
}

void record_lookups(struct value *recorded, struct value *secrets, const struct value *performed)
{
    size_t previous_count = value_get_count(recorded);
    LIST_EACH (lookup, performed) {
        const struct value *values = map_get(lookup, "values");
        bool is_hidden = map_get_bool(lookup, "secret", false) || contains_secret(values);
        autovalue struct value *entry =
            MAP({"lookup", value_ref(map_get(lookup, "lookup"))}, {"terms", mask_terms(lookup)},
                {"values", is_hidden ? nullptr : truncate_values(values)},
                {"hidden", is_hidden ? value_bool(true) : nullptr});
        bool is_env = text_equal(map_get_text(lookup, "lookup"), "env");
        LIST_EACH (term, is_hidden && is_env ? map_get(lookup, "terms") : nullptr) {
            if (value_get_text(term) && access_policy_get_variable(value_get_text(term)))
                add_secret_record(secrets, value_get_text(term), "env");
        }
        size_t offset = 0;
        while (offset < previous_count && !value_equal(list_get(recorded, offset), entry))
            offset++;
        if (offset == previous_count)
            list_add(recorded, STEAL(entry));
    }
}
