#include "table.h"

#include "e2c/base/text.h"

#include <stdio.h>
#include <string.h>

/* A longer cell shifts only the rest of its own row. */
enum { MAX_COLUMN_WIDTH = 48 };

static char *format_cell(const struct value *cell)
{
    autofree char *text = value_to_text(cell);
    for (char *cursor = text; (cursor = strpbrk(cursor, "\n\t"));)
        *cursor = ' ';
    struct buffer printable = {0};
    text_add_printable(&printable, text, strlen(text));
    return buffer_steal(&printable);
}

static int get_display_width(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static void print_row(const struct value *row, const int *widths, int indent)
{
    int padding = indent;
    for (size_t column = 0; column < value_get_count(row); column++) {
        autofree char *text = format_cell(list_get(row, column));
        if (*text) {
            printf("%*s%s", padding, "", text);
            padding = 0;
        }
        padding +=
            2 + (widths[column] > get_display_width(text) ? widths[column] - get_display_width(text)
                                                          : 0);
    }
    putchar('\n');
}

void table_print(const struct value *rows, int indent)
{
    autofree int *widths = xcalloc(value_get_count(list_get(rows, 0)) + 1, sizeof *widths);
    LIST_EACH (row, rows) {
        for (size_t column = 0; column < value_get_count(row); column++) {
            autofree char *text = format_cell(list_get(row, column));
            if (get_display_width(text) > widths[column] &&
                get_display_width(text) <= MAX_COLUMN_WIDTH)
                widths[column] = get_display_width(text);
        }
    }
    LIST_EACH (row, rows)
        print_row(row, widths, indent);
}
