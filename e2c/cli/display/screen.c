#include "screen.h"

#include "e2c/base/text.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_BELOW "\r\033[J"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

static bool locale_is_utf8(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

struct screen screen_create(FILE *stream)
{
    const char *no_colour = getenv("NO_COLOR");
    bool is_terminal = isatty(fileno(stream)) && !text_equal(getenv("TERM"), "dumb");
    return (struct screen){
        .stream = stream,
        .is_terminal = is_terminal,
        .has_colour = is_terminal && !(no_colour && *no_colour),
        .has_symbols = is_terminal && locale_is_utf8(),
    };
}

void screen_add(const struct screen *screen, struct buffer *lines, enum text_style tone,
                const char *format, ...)
{
    static const char *const codes[] = {[STYLE_BOLD] = "1",     [STYLE_FAINT] = "2",
                                        [STYLE_SUCCESS] = "32", [STYLE_WARNING] = "33",
                                        [STYLE_ERROR] = "1;31", [STYLE_ACCENT] = "36"};
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    for (char *cursor = text; (cursor = strpbrk(cursor, "\n\t"));)
        *cursor = ' ';
    bool is_coloured = screen->has_colour && tone != STYLE_PLAIN;
    if (is_coloured)
        buffer_printf(lines, "\033[%sm", codes[tone]);
    text_add_printable(lines, text, strlen(text));
    if (is_coloured)
        buffer_add_text(lines, "\033[0m");
}

void screen_add_block(const struct screen *screen, struct buffer *lines, const char *margin,
                      const char *text, size_t length)
{
    for (const char *end = text + length; text < end;) {
        const char *line_end = memchr(text, '\n', (size_t)(end - text)) ?: end;
        size_t count = (size_t)(line_end - text);
        screen_add(screen, lines, STYLE_FAINT, "%s", margin);
        text_add_printable(lines, text, count > 0 && text[count - 1] == '\r' ? count - 1 : count);
        buffer_add_char(lines, '\n');
        text = line_end < end ? line_end + 1 : end;
    }
}

void screen_add_mark(const struct screen *screen, struct buffer *lines, enum text_style tone)
{
    static const char *const marks[] = {
        [STYLE_PLAIN] = " ",   [STYLE_BOLD] = " ",  [STYLE_FAINT] = "·", [STYLE_SUCCESS] = "✓",
        [STYLE_WARNING] = "!", [STYLE_ERROR] = "✗", [STYLE_ACCENT] = "→"};
    buffer_add_text(lines, "  ");
    if (screen->has_symbols)
        screen_add(screen, lines, tone, "%s ", marks[tone]);
}

int screen_get_columns(const struct screen *screen)
{
    struct winsize size = {0};
    ioctl(fileno(screen->stream), TIOCGWINSZ, &size);
    return size.ws_col ?: 80;
}

/* The cursor stays at the start of the live area, so erasing it needs no line count, and an abrupt
 * exit leaves the terminal in its normal mode. */
static void add_live_part(const struct screen *screen, struct buffer *out)
{
    if (screen->live.length == 0)
        return;
    size_t line_breaks = 0;
    for (size_t i = 0; i < screen->live.length; i++)
        line_breaks += screen->live.data[i] == '\n';
    buffer_printf(out, WRAP_OFF "%s" WRAP_ON "\r", screen->live.data);
    if (line_breaks > 0)
        buffer_printf(out, "\033[%zuA", line_breaks);
}

static void redraw_screen(struct screen *screen, bool had_live_part,
                          const struct buffer *permanent_lines)
{
    autobuffer struct buffer out = {0};
    buffer_add_text(&out, had_live_part ? ERASE_BELOW : "");
    if (permanent_lines)
        buffer_add(&out, buffer_get_text(permanent_lines), permanent_lines->length);
    add_live_part(screen, &out);
    fwrite(buffer_get_text(&out), 1, out.length, screen->stream);
}

void screen_print(struct screen *screen, const struct buffer *lines)
{
    if (lines->length > 0)
        redraw_screen(screen, screen->live.length > 0, lines);
}

/* A background job must not draw over the user's foreground job. */
static bool is_in_background(const struct screen *screen)
{
    pid_t foreground = tcgetpgrp(fileno(screen->stream));
    return foreground > 0 && foreground != getpgrp();
}

void screen_set_live(struct screen *screen, const struct buffer *lines)
{
    bool had_live_part = screen->live.length > 0;
    buffer_clear(&screen->live);
    if (lines && is_in_background(screen))
        return;
    if (lines)
        buffer_add(&screen->live, buffer_get_text(lines), lines->length);
    if (had_live_part || lines)
        redraw_screen(screen, had_live_part, nullptr);
}
