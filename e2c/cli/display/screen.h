/* The display's output stream: permanent lines and, on a terminal, a live area below them. */
#pragma once

#include "e2c/base/buffer.h"

#include <stdio.h>

enum text_style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_FAINT,
    STYLE_SUCCESS,
    STYLE_WARNING,
    STYLE_ERROR,
    STYLE_ACCENT
};

struct screen {
    FILE *stream;
    bool is_terminal; /* and supports cursor movement */
    bool has_colour;
    bool has_symbols;
    struct buffer live; /* the live area's current content */
};

struct screen screen_create(FILE *stream);

/* Appends formatted text to `lines`, made printable and limited to one line. */
PRINTF_LIKE(4)
void screen_add(const struct screen *screen, struct buffer *lines, enum text_style tone,
                const char *format, ...);

/* Appends each line of `text` to `lines`, made printable and prefixed with `margin`. */
void screen_add_block(const struct screen *screen, struct buffer *lines, const char *margin,
                      const char *text, size_t length);

/* Appends the symbol that starts a progress line, or spaces if symbols are unsupported. */
void screen_add_mark(const struct screen *screen, struct buffer *lines, enum text_style tone);

/* Returns the terminal's current width. */
int screen_get_columns(const struct screen *screen);

/* Writes the complete `lines` above the live area. */
void screen_print(struct screen *screen, const struct buffer *lines);

/* Replaces the live area with `lines`; NULL removes it. Lines wider than the terminal are
 * truncated. */
void screen_set_live(struct screen *screen, const struct buffer *lines);
