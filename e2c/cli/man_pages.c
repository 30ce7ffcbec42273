/* Man pages, from the tables of commands and flags. */
#include "arguments.h"
#include "generators.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>

static const char overview[] =
    ".SH DESCRIPTION\n"
    "e2c gets nodes, gives them roles, shapes and measures the links between them, runs your\n"
    "tasks and collects the results.\n"
    "A scenario is a directory with\n"
    ".IR layers_services.yaml ,\n"
    ".I network.yaml\n"
    "and\n"
    ".IR workflow.yaml .\n"
    "Progress and errors go to standard error, and results to standard output.\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    ".TP\n0\nsuccess\n"
    ".TP\n1\nthe experiment failed\n"
    ".TP\n2\nbad usage or a bad scenario; nothing was reserved\n"
    ".TP\n3\nthe testbed or a node failed\n"
    ".TP\n128+n\ninterrupted by signal n\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B E2C_SCENARIO_DIR, E2C_ARTIFACTS_DIR\nSCENARIO and ARTIFACTS, when they are left out\n"
    ".TP\n.B E2C_NAME\nthe default of \\-\\-name, for every command that has it\n"
    ".SH EXAMPLES\n"
    ".EX\ne2c init mine\ne2c deploy mine/scenario mine/artifacts\n.EE\n"
    ".SH SEE ALSO\n"
    "The manual, in\n.I share/doc/e2c\nunder the prefix where e2c is installed.\n";

static void add_escaped(struct buffer *page, const char *text)
{
    for (; *text; text++) {
        const char *special = *text == '-'    ? "\\-"
                              : *text == '\\' ? "\\e"
                              : *text == '\'' ? "\\(aq"
                              : *text == '`'  ? "\\(ga"
                                              : nullptr;
        if (special)
            buffer_add_text(page, special);
        else
            buffer_add_char(page, *text);
    }
}

/* The empty character keeps a leading dot from starting a request. */
static void add_line(struct buffer *page, const char *markup, const char *text)
{
    buffer_printf(page, "%s\\&", markup);
    add_escaped(page, text);
    buffer_add_char(page, '\n');
}

static void add_heading(struct buffer *page, const char *name, const char *summary)
{
    buffer_add_text(page, ".TH ");
    for (const char *cursor = name; *cursor; cursor++)
        buffer_add_char(page, (char)toupper((unsigned char)*cursor));
    buffer_add_text(page, " 1 \"\" \"e2c " E2C_VERSION "\"\n.nh\n.ad l\n");
    autofree char *line = xasprintf("%s - %s", name, summary);
    buffer_add_text(page, ".SH NAME\n");
    add_escaped(page, line);
    buffer_add_char(page, '\n');
}

static void add_flags(struct buffer *page, const struct flag *flags)
{
    if (flags && flags->name)
        buffer_add_text(page, ".SH OPTIONS\n");
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        char letter[] = {'-', flag->letter, ',', ' ', '\0'};
        autofree char *label = xasprintf("%s--%s%s%s", flag->letter ? letter : "", flag->name,
                                         flag->argument ? " " : "", flag->argument ?: "");
        add_line(page, ".TP\n.B ", label);
        add_line(page, "", flag->help);
    }
}

[[nodiscard]] static int save_page(const char *directory, const char *name,
                                   const struct buffer *page, struct error *err)
{
    autofree char *path = xasprintf("%s/%s.1", directory, name);
    return file_write(path, page->data, page->length, err);
}

[[nodiscard]] static int write_command_page(const char *directory, const struct command *command,
                                            struct error *err)
{
    autobuffer struct buffer page = {0};
    autofree char *name = xasprintf("e2c-%s", command->name);
    autofree char *usage = xasprintf("e2c %s [OPTIONS] %s", command->name, command->operands ?: "");
    add_heading(&page, name, command->summary);
    add_line(&page, ".SH SYNOPSIS\n.B ", usage);
    autofree struct flag *flags = command_list_flags(command);
    add_flags(&page, flags);
    add_line(&page, ".SH EXAMPLES\n.EX\n", command->example);
    buffer_add_text(&page, ".EE\n.SH SEE ALSO\n.BR e2c (1),\n"
                           "for the options and exit statuses that all commands share\n");
    return save_page(directory, name, &page, err);
}

int generate_man_pages(char *const *words, struct error *err)
{
    const char *directory = words[0] ?: ".";
    autobuffer struct buffer page = {0};
    add_heading(&page, "e2c", "run a distributed experiment from three YAML files");
    add_line(&page, ".SH SYNOPSIS\n.B ", "e2c COMMAND [ARGUMENTS] [OPTIONS]");
    buffer_printf(&page, "%s.SH COMMANDS\n", overview);
    for (const struct command *const *item = commands; *item; item++) {
        autofree char *reference = xasprintf("e2c-%s (1)", (*item)->name);
        add_line(&page, ".TP\n.BR ", reference);
        add_line(&page, "", (*item)->summary);
        if (write_command_page(directory, *item, err) < 0)
            return -1;
    }
    add_flags(&page, global_flags);
    buffer_add_text(&page, closing);
    return save_page(directory, "e2c", &page, err);
}
