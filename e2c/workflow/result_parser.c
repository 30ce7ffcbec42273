#include "result_parser.h"

#include "model.h"

#include "e2c/base/collections.h"
#include "e2c/base/csv.h"
#include "e2c/base/event.h"
#include "e2c/base/regex.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_LINE_BYTES = 64 << 10, MAX_SAMPLES = 1000000 };

static const char tag[] = "E2C_RESULT";
static const char incomplete_tag[] = "E2C_INCOMPLETE ";
static const char tag_prefix[] = "E2C_";

struct result_pattern {
    struct regex *regex;
    struct value *groups; /* name to number */
};

struct line_buffer {
    struct buffer text;
    bool is_too_long;
};

struct result_parser {
    struct result_pattern *patterns;
    size_t pattern_count;
    bool reads_tags;
    struct value *names; /* the result names so far, which samples share */
    struct line_buffer lines[2];
    /* Each has "samples", a list of maps; "faults", a count; and "fault", the first one's
     * description. A pending sample maps each name to its text. */
    struct value *pending;
    struct value *committed;
};

static struct value *find_named_groups(const struct regex *regex, const char *text)
{
    struct value *groups = value_map();
    for (const char *cursor = text; (cursor = strstr(cursor, "(?"));) {
        cursor += 2 + (cursor[2] == 'P');
        autofree char *name =
            *cursor == '<' ? xstrndup(cursor + 1, strcspn(cursor + 1, ">")) : nullptr;
        autoerror struct error ignored = {0};
        int number = is_variable_name(name) ? regex_get_group_index(regex, name, &ignored) : -1;
        if (number > 0)
            map_set(groups, name, value_int(number));
    }
    return groups;
}

[[nodiscard]] static int pattern_compile(struct result_pattern *pattern, const struct value *text,
                                         struct error *err)
{
    if (!value_get_text(text) || has_template(text))
        return error_set(err, "'results' takes regular expressions, as text with no template");
    pattern->regex = regex_create(value_get_text(text), REGEX_TIMED, err);
    if (!pattern->regex)
        return error_wrap(err, "'results'");
    pattern->groups = find_named_groups(pattern->regex, value_get_text(text));
    if (value_get_count(pattern->groups) > 0)
        return 0;
    error_set(err, "this expression has no named group, so it would give no result");
    return error_hint(err, "name each result, as in 'time=(?P<rtt_ms>[0-9.]+)'");
}

static void pattern_clear(struct result_pattern *pattern)
{
    regex_destroy(STEAL(pattern->regex));
    value_unref(STEAL(pattern->groups));
}

struct value *result_parser_load_patterns(const struct value *value,
                                          struct diagnostics *diagnostics)
{
    autovalue struct value *texts = value_as_list(value);
    LIST_EACH (text, texts) {
        struct result_pattern pattern = {0};
        autoerror struct error err = {0};
        (void)pattern_compile(&pattern, text, &err);
        pattern_clear(&pattern);
        if (err.message) {
            error_locate(&err, text->location);
            diagnose_error(diagnostics, &err);
            return nullptr;
        }
    }
    return STEAL(texts);
}

static struct value *create_result_set(void)
{
    return MAP({"samples", value_list()});
}

struct result_parser *result_parser_create(const struct value *patterns, bool reads_tags)
{
    struct result_parser *result_parser = xmalloc(sizeof *result_parser);
    *result_parser = (struct result_parser){.reads_tags = reads_tags,
                                            .names = value_map(),
                                            .pending = create_result_set(),
                                            .committed = create_result_set()};
    LIST_EACH (text, patterns) {
        struct result_pattern pattern = {0};
        autoerror struct error reported_when_loading = {0};
        if (pattern_compile(&pattern, text, &reported_when_loading) == 0)
            *APPEND(result_parser->patterns, result_parser->pattern_count) = pattern;
        else
            pattern_clear(&pattern);
    }
    return result_parser;
}

void result_parser_destroy(struct result_parser *result_parser)
{
    if (!result_parser)
        return;
    for (size_t i = 0; i < result_parser->pattern_count; i++)
        pattern_clear(&result_parser->patterns[i]);
    free(result_parser->patterns);
    buffer_clear(&result_parser->lines[0].text);
    buffer_clear(&result_parser->lines[1].text);
    value_unref(result_parser->pending);
    value_unref(result_parser->committed);
    value_unref(result_parser->names);
    free(result_parser);
}

static void add_faults(struct value *result_set, int64_t count, const char *first)
{
    map_set(result_set, "faults", value_int(map_get_int(result_set, "faults", 0) + count));
    if (!map_get(result_set, "fault"))
        map_set(result_set, "fault", value_string(first));
}

/* Retains the first reason that a program gave with E2C_INCOMPLETE. */
static void add_incompleteness(struct value *result_set, const char *reason)
{
    if (!reason || map_get(result_set, "incomplete"))
        return;
    struct buffer printable = {0};
    text_add_printable(&printable, reason, strlen(reason));
    map_set(result_set, "incomplete", value_from_buffer(&printable));
}

static void reject_line(struct result_parser *result_parser, const char *line, const char *reason)
{
    if (map_get(result_parser->pending, "fault")) {
        add_faults(result_parser->pending, 1, nullptr);
        return;
    }
    /* Masked before truncation, since part of a secret would no longer be recognised. */
    autovalue struct value *original = value_string(line);
    autovalue struct value *masked = secret_mask_value(original);
    autofree char *text = xasprintf("%s: %.80s", reason, value_get_text(masked));
    add_faults(result_parser->pending, 1, text);
}

static void add_sample(struct result_parser *result_parser, const struct value *values,
                       const char *line)
{
    struct value *samples = map_get(result_parser->pending, "samples");
    if (value_get_count(samples) + value_get_count(map_get(result_parser->committed, "samples")) <
        MAX_SAMPLES)
        list_add(samples, value_ref(values));
    else
        reject_line(result_parser, line, "a task may print 1,000,000 result lines on a node");
}

static void set_result(struct result_parser *result_parser, struct value *values, const char *name,
                       const char *text)
{
    if (!map_get(result_parser->names, name))
        map_set(result_parser->names, name, value_string(name));
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, text, strlen(text));
    map_put(values, value_ref(map_get(result_parser->names, name)),
            value_string(buffer_get_text(&printable)));
}

/* If it were parsed as text, it would silently drop out of every mean. */
static bool is_number_and_comma(const char *text)
{
    size_t length = strlen(text) - 1;
    autofree char *front = strchr(",;", text[length]) ? xstrndup(text, length) : nullptr;
    autovalue struct value *number = front ? parse_decimal(front) : nullptr;
    return number != nullptr;
}

/* Returns what is wrong with the word, or NULL. */
static const char *add_pair(struct result_parser *result_parser, struct value *values,
                            const char *word)
{
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || (word[length] && strchr("_.-/", word[length])))
        length++;
    if (word[length] != '=' || !(isalpha((unsigned char)*word) || *word == '_'))
        return "each word must be name=value";
    autofree char *name = xstrndup(word, length);
    if (word[length + 1] && is_number_and_comma(word + length + 1))
        return "only spaces may separate the values";
    if (map_get(values, name))
        return "a name occurs twice";
    set_result(result_parser, values, name, word + length + 1);
    return nullptr;
}

static void read_tagged(struct result_parser *result_parser, const char *line)
{
    autoerror struct error err = {0};
    autovalue struct value *words = shell_split(line + strlen(tag), &err);
    autovalue struct value *values = value_map();
    const char *problem = !words                   ? "a quote is not closed"
                          : value_get_count(words) ? nullptr
                                                   : "it is empty";
    LIST_EACH (word, words)
        problem = problem ?: add_pair(result_parser, values, value_get_text(word));
    if (problem)
        reject_line(result_parser, line, problem);
    else
        add_sample(result_parser, values, line);
}

static void read_matches(struct result_parser *result_parser, const struct result_pattern *pattern,
                         const struct buffer *line)
{
    autoerror struct error err = {0};
    const char *text = buffer_get_text(line);
    int status = regex_search(pattern->regex, text, line->length, 0, &err);
    for (; status > 0; status = regex_search_next(pattern->regex, text, line->length, &err)) {
        autovalue struct value *values = value_map();
        MAP_EACH (group, pattern->groups) {
            size_t start = 0, end = 0;
            if (!regex_get_group(pattern->regex, (size_t)group->value->integer, &start, &end))
                continue;
            autofree char *part = xstrndup(text + start, end - start);
            autofree char *bare = text_trim(part);
            if (*bare)
                set_result(result_parser, values, value_get_text(group->key), bare);
        }
        if (value_get_count(values) > 0)
            add_sample(result_parser, values, text);
    }
    if (status < 0)
        reject_line(result_parser, text, err.message);
}

/* An echoed command or a message may quote the tag; a result that follows other output on its line
 * would be lost silently. */
static bool has_misplaced_tag(const char *line)
{
    const char *cursor = strstr(line, tag);
    return cursor && cursor[strlen(tag)] == ' ' && strchr(cursor, '=') && *line != '+' &&
           !memchr(line, '"', (size_t)(cursor - line)) &&
           !memchr(line, '\'', (size_t)(cursor - line));
}

static void read_line(struct result_parser *result_parser, const struct line_buffer *line)
{
    const char *text = buffer_get_text(&line->text);
    text += strspn(text, " \t");
    bool is_tagged = result_parser->reads_tags && text_starts_with(text, tag) &&
                     (text[strlen(tag)] == '\0' || strchr(" \t:", text[strlen(tag)]));
    if (result_parser->reads_tags && text_starts_with(text, incomplete_tag)) {
        add_incompleteness(result_parser->pending, text + strlen(incomplete_tag));
        return;
    }
    if (line->is_too_long) {
        if (is_tagged || result_parser->pattern_count > 0)
            reject_line(result_parser, text, "it is longer than 64 kB");
        return;
    }
    if (is_tagged && strlen(buffer_get_text(&line->text)) < line->text.length)
        reject_line(result_parser, text, "it holds a NUL byte");
    else if (is_tagged)
        read_tagged(result_parser, text);
    else if (result_parser->reads_tags && result_parser->pattern_count == 0 &&
             has_misplaced_tag(text))
        reject_line(result_parser, text, "E2C_RESULT must begin its line");
    for (size_t i = 0; !is_tagged && i < result_parser->pattern_count; i++)
        read_matches(result_parser, &result_parser->patterns[i], &line->text);
}

/* Loggers colour their lines even where no terminal shows them. */
static void strip_colours(struct buffer *text)
{
    size_t output_length = 0;
    for (size_t offset = 0; offset < text->length; offset++) {
        const char *from = text->data + offset;
        size_t end = text_starts_with(from, "\033[") ? 2 + strspn(from + 2, "0123456789;") : 0;
        if (end > 0 && from[end] == 'm')
            offset += end;
        else
            text->data[output_length++] = *from;
    }
    buffer_resize(text, output_length);
}

static void drop_line(struct line_buffer *line)
{
    if (line->text.length > 0)
        buffer_resize(&line->text, 0);
    line->is_too_long = false;
}

static void end_line(struct result_parser *result_parser, struct line_buffer *line)
{
    if (strchr(buffer_get_text(&line->text), '\033'))
        strip_colours(&line->text);
    if (line->text.length > 0)
        read_line(result_parser, line);
    drop_line(line);
}

static void add_to_line(struct line_buffer *line, const char *bytes, size_t length)
{
    size_t capacity = MAX_LINE_BYTES - line->text.length;
    line->is_too_long |= length > capacity;
    buffer_add(&line->text, bytes, length < capacity ? length : capacity);
}

/* Skips the lines that cannot hold a result, without parsing them. Returns the position to continue
 * from. */
static const char *skip_plain_lines(const struct result_parser *result_parser, const char *from,
                                    const char *end)
{
    if (result_parser->pattern_count > 0)
        return from;
    const char *limit = memmem(from, (size_t)(end - from), tag_prefix, strlen(tag_prefix)) ?: end;
    const char *last_feed = memrchr(from, '\n', (size_t)(limit - from));
    return last_feed ? last_feed + 1 : from;
}

void result_parser_feed(struct result_parser *result_parser, int stream, const char *bytes,
                        size_t length)
{
    struct line_buffer *line = &result_parser->lines[stream == 2];
    for (const char *end = bytes + length; bytes < end;) {
        const char *line_end = memchr(bytes, '\n', (size_t)(end - bytes)) ?: end;
        /* A carriage return ends a line too, as progress bars leave one behind. */
        for (const char *cursor; (cursor = memchr(bytes, '\r', (size_t)(line_end - bytes)));
             bytes = cursor + 1) {
            add_to_line(line, bytes, (size_t)(cursor - bytes));
            end_line(result_parser, line);
        }
        add_to_line(line, bytes, (size_t)(line_end - bytes));
        if (line_end == end)
            return;
        end_line(result_parser, line);
        bytes = skip_plain_lines(result_parser, line_end + 1, end);
    }
}

struct value *result_parser_end_attempt(struct result_parser *result_parser)
{
    end_line(result_parser, &result_parser->lines[0]);
    end_line(result_parser, &result_parser->lines[1]);
    return value_ref(result_parser->pending);
}

void result_parser_restart(struct result_parser *result_parser, const struct value *attempt)
{
    drop_line(&result_parser->lines[0]);
    drop_line(&result_parser->lines[1]);
    value_unref(result_parser->pending);
    result_parser->pending = value_map();
    map_update(result_parser->pending, attempt);
    const struct value *samples = map_get(attempt, "samples");
    map_set(result_parser->pending, "samples", samples ? value_copy(samples) : value_list());
}

/* Events and checkpoints store a number without its spelling, so that goes into "spellings". */
static struct value *create_sample(const struct value *status, const struct value *texts)
{
    struct value *values = value_map();
    struct value *sample = MAP({"status", value_ref(status)}, {"values", values});
    MAP_EACH (entry, texts) {
        struct value *number = parse_verbatim_decimal(value_get_text(entry->value) ?: "");
        if (number && value_needs_spelling(number))
            map_put(map_ensure_map(sample, "spellings"), value_ref(entry->key),
                    value_ref(entry->value));
        map_put(values, value_ref(entry->key), number ?: value_ref(entry->value));
    }
    return sample;
}

void result_parser_commit(struct result_parser *result_parser, const char *status, bool is_complete)
{
    bool is_failed =
        text_is_one_of(status, (const char *[]){"failed", "rescued", "unreachable", nullptr});
    const char *word = is_failed ? "failed" : text_equal(status, "ignored") ? "ignored" : "ok";
    autovalue struct value *result_set =
        is_complete ? result_parser_end_attempt(result_parser) : value_ref(result_parser->pending);
    autovalue struct value *shared_status = value_string(word);
    LIST_EACH (texts, map_get(result_set, "samples"))
        list_add(map_get(result_parser->committed, "samples"), create_sample(shared_status, texts));
    /* No mean includes a failed attempt, so its missing results do not matter. */
    if (map_get(result_set, "fault") && !is_failed)
        add_faults(result_parser->committed, map_get_int(result_set, "faults", 0),
                   map_get_text(result_set, "fault"));
    add_incompleteness(result_parser->committed,
                       is_failed ? nullptr : map_get_text(result_set, "incomplete"));
    result_parser_restart(result_parser, nullptr);
}

void result_parser_emit(struct result_parser *result_parser, const struct value *origin,
                        bool expects_match)
{
    const char *node = map_get_text(origin, "node"), *task = map_get_text(origin, "name");
    const struct value *samples = map_get(result_parser->committed, "samples");
    int64_t faults = map_get_int(result_parser->committed, "faults", 0);
    if (map_get_text(result_parser->committed, "incomplete"))
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0}, "%s: '%s': %s",
                         node, task, map_get_text(result_parser->committed, "incomplete"));
    if (faults > 0)
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                         "%s: %" PRId64 " line%s of '%s' gave no result; %s", node, faults,
                         faults == 1 ? "" : "s", task,
                         map_get_text(result_parser->committed, "fault"));
    else if (expects_match && result_parser->pattern_count > 0 && value_get_count(samples) == 0)
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                         "%s: no line of '%s' matches its 'results'", node, task);
    if (value_get_count(samples) == 0)
        return;
    struct value *event = value_copy(origin);
    map_set(event, "samples", value_ref(samples));
    event_emit("task_values", event);
}
