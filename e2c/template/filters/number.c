/* Filters that parse, round and format numbers. */
#include "../builtin.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>

/* Returns `string` trimmed, without the underscores that Python allows between digits. */
static char *normalize_number_text(const struct value *string)
{
    char *text =
        text_trim(strlen(string->string.text) == string->string.length ? string->string.text : "");
    size_t retained_count = 0;
    for (size_t i = 0; text[i]; i++) {
        if (text[i] != '_' || retained_count == 0 ||
            !isxdigit((unsigned char)text[retained_count - 1]) ||
            !isxdigit((unsigned char)text[i + 1]))
            text[retained_count++] = text[i];
    }
    text[retained_count] = '\0';
    return text;
}

bool number_read(const struct value *value, double *real)
{
    *real = get_real(value);
    if (!value_get_text(value))
        return is_number(value);
    autofree char *text = normalize_number_text(value);
    char *end = nullptr;
    *real = strtod(text, &end);
    return *text && !*end && !strpbrk(text, "xX(");
}

/* Returns 1, 0 if `string` is not an integer, or -1 on overflow. */
[[nodiscard]] static int read_integer(const struct value *string, int base, int64_t *integer)
{
    autofree char *text = normalize_number_text(string);
    char *digits = text + (*text == '-' || *text == '+');
    int letter = *digits == '0' ? tolower((unsigned char)digits[1]) : 0;
    int marked = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (marked && (base == 0 || base == marked)) {
        memmove(digits, digits + 2, strlen(digits + 2) + 1);
        base = marked;
    }
    char *end = nullptr;
    errno = 0;
    *integer = strtoll(text, &end, base ? base : 10);
    return !isalnum((unsigned char)*digits) || *end ? 0 : errno == ERANGE ? -1 : 1;
}

[[nodiscard]] static struct value *to_int(struct builtin_call_args *call)
{
    int64_t base = get_integer_or_default(call->arg[1], 10);
    int64_t integer = get_integer_or_default(call->input, 0);
    if (base < 0 || base == 1 || base > 36)
        return call_fail(call, "the base must be from 2 to 36, or 0");
    int parse_status = value_get_text(call->input) ? read_integer(call->input, (int)base, &integer)
                                                   : is_integer(call->input);
    if (parse_status != 0)
        return parse_status < 0 ? render_fail_overflow(call->render) : value_int(integer);
    double real = 0;
    if (number_read(call->input, &real) && !isnan(real))
        return render_truncate(call->render, real);
    return call->arg[0] ? value_ref(call->arg[0]) : value_int(0);
}

static struct value *to_float(struct builtin_call_args *call)
{
    double real = 0;
    if (number_read(call->input, &real))
        return value_float(real);
    return call->arg[0] ? value_ref(call->arg[0]) : value_float(0);
}

static struct value *filter_abs(struct builtin_call_args *call)
{
    if (!is_integer(call->input))
        return value_float(fabs(call->input->real));
    int64_t number = get_integer_or_default(call->input, 0);
    return number == INT64_MIN ? render_fail_overflow(call->render) : value_int(llabs(number));
}

/* Rounds half to even, based on the exact binary value. */
[[nodiscard]] static struct value *round_to_even(struct builtin_call_args *call, int digits)
{
    if (digits < 0) {
        long double unit = powl(10, -digits);
        long double number = is_integer(call->input)
                                 ? (long double)get_integer_or_default(call->input, 0)
                                 : call->input->real;
        long double rounded = nearbyintl(number / unit) * unit;
        if (!is_integer(call->input))
            return value_float((double)rounded);
        return fabsl(rounded) < 0x1p63L ? value_int((int64_t)rounded)
                                        : render_fail_overflow(call->render);
    }
    if (is_integer(call->input))
        return value_int(get_integer_or_default(call->input, 0));
    autofree char *text = xasprintf("%.*f", digits, call->input->real);
    return render_charge_steps(call->render, strlen(text)) ? value_float(strtod(text, nullptr))
                                                           : nullptr;
}

[[nodiscard]] static struct value *round_number(struct builtin_call_args *call)
{
    const char *method = get_text_or_default(call->arg[1], "common");
    int digits = (int)fmax(-300, fmin(300, (double)get_integer_or_default(call->arg[0], 0)));
    if (text_equal(method, "common"))
        return round_to_even(call, digits);
    if (!text_equal(method, "ceil") && !text_equal(method, "floor"))
        return call_fail(call, "the method must be 'common', 'ceil' or 'floor'");
    double scale = pow(10, digits);
    double scaled = get_real(call->input) * scale;
    return value_float(((*method == 'c' ? ceil(scaled) : floor(scaled)) + 0.0) / scale);
}

static struct value *require_finite(struct builtin_call_args *call, double result)
{
    return isfinite(result) ? value_float(result)
                            : call_fail(call, "the result is not a finite real number");
}

[[nodiscard]] static struct value *filter_log(struct builtin_call_args *call)
{
    double number = get_real(call->input);
    if (call->arg[0] && !is_number(call->arg[0]))
        return call_fail(call, "the base must be a number");
    double base = call->arg[0] ? get_real(call->arg[0]) : M_E;
    return require_finite(call, base == 10 ? log10(number) : log(number) / log(base));
}

[[nodiscard]] static struct value *filter_pow(struct builtin_call_args *call)
{
    if (!is_number(call->arg[0]))
        return call_fail(call, "the exponent must be a number");
    return require_finite(call, pow(get_real(call->input), get_real(call->arg[0])));
}

[[nodiscard]] static struct value *filter_root(struct builtin_call_args *call)
{
    double degree = 2;
    if (call->arg[0] && (!number_read(call->arg[0], &degree) || degree == 0))
        return call_fail(call, "the base must be a number other than zero");
    double number = get_real(call->input);
    return require_finite(call, degree == 2 ? sqrt(number) : pow(number, 1 / degree));
}

static const char size_prefixes[] = "BKMGTPEZY";

[[nodiscard]] static struct value *filter_file_size(struct builtin_call_args *call)
{
    double size = 0;
    if (!number_read(call->input, &size))
        return call_fail(call, "its input must be a number");
    bool binary = value_is_truthy(call->arg[0]);
    double base = binary ? 1024 : 1000;
    if (size < base)
        return value_printf("%.0f Byte%s", trunc(size), size == 1 ? "" : "s");
    int scale = 1;
    while (size_prefixes[scale + 1] && size >= pow(base, scale + 1))
        scale++;
    return value_printf("%.1f %c%sB", base * size / pow(base, scale + 1),
                        scale == 1 && !binary ? 'k' : size_prefixes[scale], binary ? "i" : "");
}

static struct value *filter_human_readable(struct builtin_call_args *call)
{
    double size = get_real(call->input);
    bool bits = value_is_truthy(call->arg[0]);
    const char *unit = get_text_or_default(call->arg[1], "");
    int scale = (int)strlen(size_prefixes) - 1;
    while (scale > 0 && (*unit ? toupper((unsigned char)*unit) != size_prefixes[scale]
                               : size < pow(1024, scale)))
        scale--;
    if (scale == 0)
        return value_printf("%.2f %s", size, bits ? "bits" : "Bytes");
    return value_printf("%.2f %c%c", size / pow(1024, scale), size_prefixes[scale],
                        bits ? 'b' : 'B');
}

[[nodiscard]] static struct value *human_to_bytes(struct builtin_call_args *call)
{
    autofree char *text = text_trim(value_get_text(call->input));
    size_t digits = strspn(text, "0123456789.");
    autofree char *number = xstrndup(text, digits);
    const char *unit = text + digits + strspn(text + digits, " ");
    unit = *unit ? unit : get_text_or_default(call->arg[0], "B");
    const char *prefix = *unit ? strchr(size_prefixes, toupper((unsigned char)*unit)) : nullptr;
    bool bits = value_is_truthy(call->arg[1]);
    if (digits == 0 || !prefix ||
        (unit[1] && unit[1] != (bits ? 'b' : 'B') && !strcasestr(unit, bits ? "bit" : "byte")))
        return call_fail(call, "'%.60s' is not a size such as '10 M%c'", text, bits ? 'b' : 'B');
    double scale = pow(1024, (double)(prefix - size_prefixes));
    return render_truncate(call->render, nearbyint(strtod(number, nullptr) * scale));
}

const struct builtin number_filters[] = {
    {"abs", filter_abs, INPUT_NUMBER},
    {"filesizeformat", filter_file_size, INPUT_DATA, "binary"},
    {"float", to_float, INPUT_DATA, "default~"},
    {"human_readable", filter_human_readable, INPUT_NUMBER, "isbits unit$"},
    {"human_to_bytes", human_to_bytes, INPUT_TEXT, "default_unit$ isbits"},
    {"int", to_int, INPUT_DATA, "default~ base#"},
    {"log", filter_log, INPUT_NUMBER, "base"},
    {"pow", filter_pow, INPUT_NUMBER, "y!"},
    {"root", filter_root, INPUT_NUMBER, "base"},
    {"round", round_number, INPUT_NUMBER, "precision# method$"},
    {0},
};
