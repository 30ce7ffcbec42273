/* + - * / // % and **, as in Python, except that integers have 64 bits and overflow is an error. */
#include "render.h"
#include "unicode.h"

#include <math.h>
#include <stdckdint.h>

enum operation { ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, POWER };

static enum operation parse_operation(const char *symbol)
{
    switch (symbol[0]) {
    case '+':
        return ADD;
    case '-':
        return SUBTRACT;
    case '*':
        return symbol[1] ? POWER : MULTIPLY;
    case '/':
        return symbol[1] ? FLOOR_DIVIDE : DIVIDE;
    default:
        return MODULO;
    }
}

struct value *render_fail_overflow(struct render *render)
{
    render_fail(render, "integer overflow: the result does not fit in 64 bits");
    return render_set_hint(render, "use the float filter if an approximation is acceptable");
}

struct value *render_truncate(struct render *render, double real)
{
    return real >= -0x1p63 && real < 0x1p63 ? value_int((int64_t)real)
                                            : render_fail_overflow(render);
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && ckd_mul(result, *result, base))
            return true;
        if (exponent > 1 && ckd_mul(&base, base, base))
            return true;
    }
    return false;
}

static bool integers_overflow(enum operation operation, int64_t a, int64_t b, int64_t *result)
{
    if (operation == ADD)
        return ckd_add(result, a, b);
    if (operation == SUBTRACT)
        return ckd_sub(result, a, b);
    if (operation == MULTIPLY)
        return ckd_mul(result, a, b);
    if (operation == POWER)
        return power_overflows(a, b, result);
    if (b == -1 || b == 0)
        return ckd_mul(result, a, operation == MODULO ? 0 : -1);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = operation == MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

[[nodiscard]] static struct value *apply_to_reals(struct render *render, enum operation operation,
                                                  double a, double b)
{
    if (operation <= DIVIDE)
        return value_float(operation == ADD        ? a + b
                           : operation == SUBTRACT ? a - b
                           : operation == MULTIPLY ? a * b
                                                   : a / b);
    if (operation == POWER) {
        double result = pow(a, b);
        if (isfinite(a) && isfinite(b) && !isfinite(result))
            return render_fail(render, "%g ** %g is not a finite real number", a, b);
        return value_float(result);
    }
    double remainder = fmod(a, b);
    double quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (operation == MODULO)
        return value_float(remainder != 0 ? remainder : copysign(0, b));
    return value_float(quotient != 0 ? round(quotient) : copysign(0, a / b));
}

[[nodiscard]] static struct value *apply_to_numbers(struct render *render, enum operation operation,
                                                    const struct value *a, const struct value *b)
{
    if (operation >= DIVIDE && operation <= MODULO && get_real(b) == 0)
        return render_fail(render, "division by zero");
    if (!is_integer(a) || !is_integer(b) || operation == DIVIDE ||
        (operation == POWER && get_real(b) < 0))
        return apply_to_reals(render, operation, get_real(a), get_real(b));
    int64_t result = 0;
    return integers_overflow(operation, get_integer_or_default(a, 0), get_integer_or_default(b, 0),
                             &result)
               ? render_fail_overflow(render)
               : value_int(result);
}

/* Concatenates `times` copies of `first`, and then `second`, which may be NULL. */
[[nodiscard]] static struct value *repeat_and_append(struct render *render,
                                                     const struct value *first, int64_t times,
                                                     const struct value *second)
{
    bool is_string = first->type == VALUE_STRING;
    size_t length = is_string ? first->string.length : value_get_count(first);
    size_t count = times > 0 && length > 0 ? (size_t)times : 0;
    size_t total = count > MAX_TEXT_BYTES ? SIZE_MAX / 2 : count * length;
    total += value_is(second, VALUE_STRING) ? second->string.length : value_get_count(second);
    if (!(is_string ? render_check_length(render, total) && render_charge_steps(render, total / 64)
                    : render_charge_steps(render, total / 4)))
        return nullptr;
    if (is_string) {
        struct buffer text = {0};
        buffer_add_copies(&text, first->string.text, length, count);
        if (second)
            value_print(&text, second);
        return value_from_buffer(&text);
    }
    struct value *list = value_list();
    list->is_tuple = first->is_tuple;
    while (count-- > 0)
        list_add_all(list, first);
    list_add_all(list, second);
    return list;
}

static bool is_sequence(const struct value *value)
{
    return value->type == VALUE_STRING || value->type == VALUE_LIST;
}

static struct value *reject_operands(struct render *render, const char *symbol,
                                     const struct value *a, const struct value *b)
{
    render_fail(render, "cannot apply %s to %s and %s", symbol, value_get_type_name(a),
                value_get_type_name(b));
    if (value_get_text(a) || value_get_text(b))
        return render_set_hint(render,
                               "join text with ~, or convert it with the int or float filter");
    if (a->type == VALUE_MAP && b->type == VALUE_MAP)
        return render_set_hint(render, "merge maps with the combine filter");
    return nullptr;
}

struct value *render_arithmetic(struct render *render, const char *symbol, const struct value *a,
                                const struct value *b)
{
    enum operation operation = parse_operation(symbol);
    if (is_number(a) && is_number(b))
        return apply_to_numbers(render, operation, a, b);
    if (operation == MODULO && a->type == VALUE_STRING)
        return format_percent(render, a, b);
    if (operation == ADD && is_sequence(a) && a->type == b->type &&
        (a->type == VALUE_STRING || a->is_tuple == b->is_tuple))
        return repeat_and_append(render, a, 1, b);
    if (operation == MULTIPLY && is_sequence(a) && is_integer(b))
        return repeat_and_append(render, a, get_integer_or_default(b, 0), nullptr);
    if (operation == MULTIPLY && is_sequence(b) && is_integer(a))
        return repeat_and_append(render, b, get_integer_or_default(a, 0), nullptr);
    if (is_date_or_duration(a) && is_date_or_duration(b))
        return date_arithmetic(render, symbol, a, b);
    return reject_operands(render, symbol, a, b);
}
