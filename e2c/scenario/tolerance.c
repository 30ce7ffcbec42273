#include "e2c/scenario/tolerance.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#define AMOUNTS "a percentage such as 5%, a number in the result's own unit, or 'any'"

/* Returns a negative number if `amount` is invalid. */
double tolerance_get_width(const char *amount, double reference)
{
    if (text_equal(amount, "any"))
        return INFINITY;
    char *end = nullptr;
    double number = strtod(amount, &end);
    if (end == amount || !isfinite(number) || number < 0)
        return -1;
    end += strspn(end, " ");
    return text_equal(end, "%") ? fabs(reference) * number / 100 : *end ? -1 : number;
}

static bool is_amount(const char *text)
{
    return text && tolerance_get_width(text, 1) >= 0;
}

static void read_tolerance(struct value *tolerances, const char *name, const struct value *amount,
                           struct diagnostics *diagnostics)
{
    if (is_amount(scalar_get_text(amount)))
        map_set(tolerances, name, value_string(scalar_get_text(amount)));
    else
        field_reject(amount, "a tolerance", AMOUNTS, diagnostics);
}

struct value *tolerances_read(const struct value *written, struct diagnostics *diagnostics)
{
    struct value *tolerances = value_map();
    MAP_EACH (each, written) {
        autofree char *name = value_to_text(each->key);
        read_tolerance(tolerances, scalar_get_text(each->key) ?: name, each->value, diagnostics);
    }
    if (written && written->type != VALUE_MAP)
        read_tolerance(tolerances, "*", written, diagnostics);
    return tolerances;
}

struct value *tolerances_parse(const struct value *words, struct error *err)
{
    autovalue struct value *tolerances = value_map();
    LIST_EACH (each, words) {
        const char *word = value_get_text(each);
        const char *equals = strrchr(word, '=');
        autofree char *name = equals ? xstrndup(word, (size_t)(equals - word)) : xstrdup("*");
        const char *amount = equals ? equals + 1 : word;
        if (!*name || !is_amount(amount)) {
            error_set(err, "--tolerance takes AMOUNT or RESULT=AMOUNT, not '%s'", word);
            error_hint(err, "an amount is %s", AMOUNTS);
            error_status(err, STATUS_USAGE);
            return nullptr;
        }
        map_set(tolerances, name, value_string(amount));
    }
    return STEAL(tolerances);
}

const char *tolerance_find(const struct value *tolerances, const char *name)
{
    const struct pair *best = nullptr;
    MAP_EACH (each, tolerances) {
        if (fnmatch(value_get_text(each->key), name, 0) == 0 &&
            (!best || each->key->string.length > best->key->string.length))
            best = each;
    }
    return map_get_text(tolerances, name) ?: best ? value_get_text(best->value) : nullptr;
}
