/* lineinfile, blockinfile and replace: each reads a text file, changes it in memory, and replaces
 * it if that made a difference. */
#include "files.h"

#include "e2c/base/files.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <string.h>

enum { EDIT_SIZE_LIMIT = 1 << 30 };

struct file_edit {
    const struct edit_request *args;
    char *path;
    bool exists;
    struct buffer old, new;
    struct value *result; /* an editor sets its msg */
};

static void edit_clear(struct file_edit *edit)
{
    free(edit->path);
    buffer_clear(&edit->old);
    buffer_clear(&edit->new);
    value_unref(edit->result);
}

/* Bytes `start` to `end` of the old text. A line includes its newline. */
struct text_span {
    size_t start, end;
};

/* Advances `line` to the next line; start from {0}. */
static bool next_line(const struct file_edit *edit, struct text_span *line)
{
    line->start = line->end;
    if (line->start >= edit->old.length)
        return false;
    const char *newline =
        memchr(edit->old.data + line->start, '\n', edit->old.length - line->start);
    line->end = newline ? (size_t)(newline + 1 - edit->old.data) : edit->old.length;
    return true;
}

static const char *get_span_text(const struct file_edit *edit, struct text_span span)
{
    return buffer_get_text(&edit->old) + span.start;
}

static bool line_equals(const struct file_edit *edit, struct text_span line, const char *text)
{
    const char *bytes = get_span_text(edit, line);
    size_t length = line.end - line.start;
    while (length > 0 && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    return length == strlen(text) && memcmp(bytes, text, length) == 0;
}

static void end_line(struct buffer *text)
{
    if (text->length > 0 && text->data[text->length - 1] != '\n')
        buffer_add_char(text, '\n');
}

/* Sets the new text to the old one with `span` replaced by `lines`. */
static void splice_lines(struct file_edit *edit, struct text_span span, const struct buffer *lines)
{
    buffer_add(&edit->new, buffer_get_text(&edit->old), span.start);
    end_line(&edit->new);
    buffer_add(&edit->new, buffer_get_text(lines), lines->length);
    buffer_add(&edit->new, buffer_get_text(&edit->old) + span.end, edit->old.length - span.end);
}

static void copy_old_text(struct file_edit *edit)
{
    buffer_add(&edit->new, buffer_get_text(&edit->old), edit->old.length);
}

/* Matches lines by a regular expression, by a substring, or else by equality. */
struct line_matcher {
    struct regex *regex;
    const char *substring;
    const char *exact_line;
};

[[nodiscard]] static int matches_line(const struct file_edit *edit,
                                      const struct line_matcher *matcher, struct text_span line,
                                      struct error *err)
{
    size_t length = line.end - line.start;
    if (matcher->regex)
        return regex_search(matcher->regex, get_span_text(edit, line), length, 0, err);
    if (matcher->substring)
        return memmem(get_span_text(edit, line), length, matcher->substring,
                      strlen(matcher->substring)) != nullptr;
    return matcher->exact_line && line_equals(edit, line, matcher->exact_line);
}

/* Finds the last matching line, or with `firstmatch` the first. Returns 1, 0 or -1. */
[[nodiscard]] static int find_line(const struct file_edit *edit, const struct line_matcher *matcher,
                                   struct text_span *match, struct error *err)
{
    int has_match = 0;
    for (struct text_span line = {0}; next_line(edit, &line);) {
        int matched = matches_line(edit, matcher, line, err);
        if (matched < 0)
            return -1;
        if (matched) {
            *match = line;
            has_match = 1;
        }
        if (has_match && edit->args->firstmatch)
            break;
    }
    return has_match;
}

/* Finds the line in which a match over the whole text ends if `by_end`, else starts. */
[[nodiscard]] static int find_across_lines(const struct file_edit *edit, struct regex *regex,
                                           bool by_end, struct text_span *match, struct error *err)
{
    size_t start = 0, end = 0;
    int matched = regex_search(regex, buffer_get_text(&edit->old), edit->old.length, 0, err);
    if (matched <= 0 || !regex_get_group(regex, 0, &start, &end))
        return matched;
    *match = (struct text_span){0};
    while (next_line(edit, match) && match->end <= (by_end ? end : start))
        ;
    return 1;
}

/* Finds the position that insertafter or insertbefore selects. */
[[nodiscard]] static int find_insertion(const struct file_edit *edit, bool may_span_lines,
                                        struct text_span *position, struct error *err)
{
    const char *after = edit->args->insertafter;
    const char *pattern = after ?: edit->args->insertbefore;
    size_t offset = text_equal(pattern, "BOF") ? 0 : edit->old.length;
    if (pattern && !text_equal(pattern, "BOF") && !text_equal(after, "EOF")) {
        scoped(regex) struct regex *regex = regex_create(pattern, 0, err);
        if (!regex)
            return -1;
        struct text_span line = {0};
        int found = may_span_lines && text_starts_with(pattern, "(?m")
                        ? find_across_lines(edit, regex, after, &line, err)
                        : find_line(edit, &(struct line_matcher){regex}, &line, err);
        if (found < 0)
            return -1;
        if (found)
            offset = after ? line.end : line.start;
    }
    *position = (struct text_span){offset, offset};
    return 0;
}

[[nodiscard]] static int remove_lines(struct file_edit *edit, const struct line_matcher *matcher,
                                      struct error *err)
{
    int64_t count = 0;
    for (struct text_span line = {0}; next_line(edit, &line);) {
        int matched = matches_line(edit, matcher, line, err);
        if (matched < 0)
            return -1;
        if (!matched)
            buffer_add(&edit->new, get_span_text(edit, line), line.end - line.start);
        count += matched;
    }
    map_set(edit->result, "found", value_int(count));
    map_set(edit->result, "msg", value_printf("%lld line(s) removed", (long long)count));
    return 0;
}

[[nodiscard]] static int put_line(struct file_edit *edit, const struct line_matcher *matcher,
                                  struct error *err)
{
    const char *text = edit->args->line ?: "";
    bool has_backrefs = edit->args->backrefs && matcher->regex;
    autobuffer struct buffer line = {0};
    struct text_span position = {0};
    int found = find_line(edit, matcher, &position, err);
    if (found > 0 && has_backrefs) {
        if (matches_line(edit, matcher, position, err) < 0 ||
            regex_expand(matcher->regex, get_span_text(edit, position), text, &line, err) < 0)
            return -1;
    } else {
        buffer_add_text(&line, text);
    }
    if (found == 0)
        found = find_line(edit, &(struct line_matcher){.exact_line = text}, &position, err);
    if (found < 0 || (!found && find_insertion(edit, false, &position, err) < 0))
        return -1;
    if (!found || !text_ends_with(buffer_get_text(&line), "\n"))
        buffer_add_char(&line, '\n');
    if (!found && has_backrefs)
        copy_old_text(edit);
    else
        splice_lines(edit, position, &line);
    map_set(edit->result, "msg", value_string(found ? "line replaced" : "line added"));
    return 0;
}

static bool is_removal(const struct edit_request *args)
{
    return text_equal(args->state, "absent");
}

[[nodiscard]] static int edit_line(struct file_edit *edit, struct error *err)
{
    const char *pattern = edit->args->regexp;
    scoped(regex) struct regex *regex = pattern ? regex_create(pattern, 0, err) : nullptr;
    if (pattern && !regex)
        return -1;
    const struct line_matcher matcher = {regex, edit->args->search_string, edit->args->line};
    return is_removal(edit->args) ? remove_lines(edit, &matcher, err)
                                  : put_line(edit, &matcher, err);
}

static char *format_marker_line(const struct edit_request *args, const char *mark)
{
    const char *rest = args->marker ?: "# {mark} ANSIBLE MANAGED BLOCK";
    struct buffer line = {0};
    for (const char *slot; (slot = strstr(rest, "{mark}")); rest = slot + strlen("{mark}"))
        buffer_printf(&line, "%.*s%s", (int)(slot - rest), rest, mark);
    buffer_add_text(&line, rest);
    return buffer_steal(&line);
}

[[nodiscard]] static int edit_block(struct file_edit *edit, struct error *err)
{
    autofree char *begin = format_marker_line(edit->args, edit->args->marker_begin ?: "BEGIN");
    autofree char *end = format_marker_line(edit->args, edit->args->marker_end ?: "END");
    const char *content = is_removal(edit->args) ? "" : edit->args->block ?: "";
    autobuffer struct buffer block = {0};
    if (content[0]) {
        buffer_printf(&block, "%s\n%s", begin, content);
        end_line(&block);
        buffer_printf(&block, "%s\n", end);
    }
    struct text_span first = {0}, last = {0}, at = {0};
    if (find_line(edit, &(struct line_matcher){.exact_line = begin}, &first, err) > 0 &&
        find_line(edit, &(struct line_matcher){.exact_line = end}, &last, err) > 0)
        at = first.start < last.start ? (struct text_span){first.start, last.end}
                                      : (struct text_span){last.start, first.end};
    else if (find_insertion(edit, true, &at, err) < 0)
        return -1;
    splice_lines(edit, at, &block);
    const char *message = content[0] ? "Block inserted" : "Block removed";
    map_set(edit->result, "msg", value_string(edit->exists ? message : "File created"));
    return 0;
}

/* Finds the section between `after` and `before`. Returns 1, 0 or -1. */
[[nodiscard]] static int find_section(struct file_edit *edit, struct text_span *section,
                                      struct error *err)
{
    const char *after = edit->args->after ?: "";
    const char *before = edit->args->before ?: "";
    *section = (struct text_span){0, edit->old.length};
    if (!after[0] && !before[0])
        return 1;
    autofree char *pattern =
        xasprintf("%s(?P<subsection>.*%s)%s", after, after[0] && before[0] ? "?" : "", before);
    scoped(regex) struct regex *regex = regex_create(pattern, REGEX_DOT_ALL, err);
    int group = regex ? regex_get_group_index(regex, "subsection", err) : -1;
    int found =
        group < 0 ? -1 : regex_search(regex, buffer_get_text(&edit->old), edit->old.length, 0, err);
    if (found < 0)
        return -1;
    if (found && regex_get_group(regex, (size_t)group, &section->start, &section->end))
        return 1;
    map_set(
        edit->result, "unmatched",
        value_printf("Pattern for before/after params did not match the given file: %s", pattern));
    return 0;
}

[[nodiscard]] static int edit_matches(struct file_edit *edit, struct error *err)
{
    scoped(regex) struct regex *regex =
        regex_create(edit->args->regexp ?: "", REGEX_MULTILINE, err);
    struct text_span section;
    int found = regex ? find_section(edit, &section, err) : -1;
    if (found <= 0) {
        copy_old_text(edit);
        return found;
    }
    buffer_add(&edit->new, buffer_get_text(&edit->old), section.start);
    int64_t count = regex_replace(regex, get_span_text(edit, section), section.end - section.start,
                                  edit->args->replace ?: "", 0, &edit->new, err);
    buffer_add(&edit->new, buffer_get_text(&edit->old) + section.end,
               edit->old.length - section.end);
    map_set(edit->result, "msg", value_printf("%lld replacements made", (long long)count));
    return count < 0 ? -1 : 0;
}

[[nodiscard]] static int write_text(struct request *request, struct file_edit *edit,
                                    struct error *err)
{
    autofree char *directory = path_get_parent(edit->path);
    scoped_temporary_file struct temporary_file temporary = {0};
    if (directory_create(directory, 0777, err) < 0 ||
        install_begin(request, &temporary, edit->path, &edit->args->install, err) < 0)
        return -1;
    if (write_all(temporary.fd, buffer_get_text(&edit->new), edit->new.length) < 0)
        return error_errno(err, "cannot write %s", edit->path);
    return install_finish(&temporary, edit->path, &edit->args->install, edit->result, err) < 0 ? -1
                                                                                               : 1;
}

/* Returns whether anything changed, or -1. */
[[nodiscard]] static int save_edit(struct request *request, struct file_edit *edit,
                                   bool always_creates, struct error *err)
{
    if (edit->new.length != edit->old.length || (!edit->exists && always_creates) ||
        memcmp(buffer_get_text(&edit->new), buffer_get_text(&edit->old), edit->old.length) != 0)
        return write_text(request, edit, err);
    struct attributes attributes;
    if (attributes_read(&edit->args->install.attributes, &attributes, err) < 0)
        return -1;
    int changed = edit->exists ? attributes_apply(&attributes, edit->path, err) : 0;
    const char *message = changed ? "ownership, perms or SE linux context changed"
                                  : map_get_text(edit->result, "unmatched");
    map_set(edit->result, "msg", value_string(message ?: ""));
    map_remove(edit->result, "unmatched");
    return changed;
}

static struct value *make_failure_result(const char *noun, const char *path, const char *problem,
                                         int rc)
{
    return mark_result_failed(MAP({"rc", value_int(rc)}), "%s %s %s !", noun, path, problem);
}

[[nodiscard]] static struct value *
edit_file(struct request *request, const struct edit_request *args,
          int (*editor)(struct file_edit *edit, struct error *err), struct error *err)
{
    autofree char *path_argument_text = expand_path(args->path);
    [[gnu::cleanup(edit_clear)]] struct file_edit edit = {args, path_follow(path_argument_text),
                                                          path_exists(path_argument_text),
                                                          .result = value_map()};
    if (path_is_directory(path_argument_text))
        return make_failure_result("Path", path_argument_text, "is a directory", 256);
    bool may_be_missing = args->create || (editor == edit_line && is_removal(args));
    if (!edit.exists && !may_be_missing)
        return make_failure_result(editor == edit_line ? "Destination" : "Path", path_argument_text,
                                   "does not exist", 257);
    if (!edit.exists && is_removal(args))
        return MAP({"msg", editor == edit_line
                               ? value_string("file not present")
                               : value_printf("File %s not present", path_argument_text)});
    if ((edit.exists && file_read(path_argument_text, EDIT_SIZE_LIMIT, &edit.old, err) < 0) ||
        editor(&edit, err) < 0)
        return nullptr;
    int changed = save_edit(request, &edit, editor == edit_block, err);
    map_set(edit.result, "changed", value_bool(changed > 0));
    return changed < 0 ? nullptr : STEAL(edit.result);
}

int serve_lineinfile(struct request *request, const struct edit_request *args,
                     struct module_reply *reply, struct error *err)
{
    struct value *result = edit_file(request, args, edit_line, err);
    if (map_get(result, "changed"))
        map_set(result, "backup", value_string(map_get_text(result, "backup_file") ?: ""));
    return set_module_result(reply, result);
}

int serve_blockinfile(struct request *request, const struct edit_request *args,
                      struct module_reply *reply, struct error *err)
{
    return set_module_result(reply, edit_file(request, args, edit_block, err));
}

int serve_replace(struct request *request, const struct edit_request *args,
                  struct module_reply *reply, struct error *err)
{
    struct value *result = edit_file(request, args, edit_matches, err);
    if (map_get(result, "changed"))
        map_set(result, "rc", value_int(0));
    return set_module_result(reply, result);
}
