#include "help.h"

#include "arguments.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum { LABEL_WIDTH = 26, LINE_WIDTH = 80 };

/* Prints `label`, and `text` wrapped in a column to its right. */
static void print_row(FILE *out, const char *label, const char *text)
{
    int column = fprintf(out, "  %s", label);
    autovalue struct value *words = text_split(text, ' ');
    bool is_first = true;
    LIST_EACH (word, words) {
        if (column + 1 + (int)word->string.length > LINE_WIDTH ||
            (is_first && column >= LABEL_WIDTH)) {
            fputc('\n', out);
            column = 0;
        }
        int gap = column < LABEL_WIDTH ? LABEL_WIDTH + 1 - column : 1;
        column += fprintf(out, "%*s%s", gap, "", value_get_text(word));
        is_first = false;
    }
    fputc('\n', out);
}

static void print_flags(FILE *out, const struct flag *flags)
{
    fputs("\nOptions:\n", out);
    for (const struct flag *flag = flags; flag->name; flag++) {
        char letter[] = {'-', flag->letter, ',', '\0'};
        autofree char *label = xasprintf("%3s --%s%s%s", flag->letter ? letter : "", flag->name,
                                         flag->argument ? " " : "", flag->argument ?: "");
        print_row(out, label, flag->help);
    }
}

static void print_overview(FILE *out)
{
    fputs("e2c runs a distributed experiment from three YAML files.\n\n"
          "Usage: e2c COMMAND [ARGUMENTS] [OPTIONS]\n",
          out);
    const struct command_group *group = command_groups;
    for (const struct command *const *item = commands; *item; item++) {
        if (*item == group->first)
            fprintf(out, "\n%s:\n", group++->title);
        print_row(out, (*item)->name, (*item)->summary);
    }
    print_flags(out, global_flags);
    fputs("\n`e2c COMMAND --help` shows a command's options. To begin, try `e2c init`.\n", out);
}

void help_print(FILE *out, const struct command *command)
{
    if (!command) {
        print_overview(out);
        return;
    }
    autofree struct flag *flags = command_list_flags(command);
    bool has_flags = flags->name != nullptr;
    bool has_operands = command->operands && *command->operands;
    fprintf(out, "Usage: e2c %s%s%s%s\n\n", command->name, has_flags ? " [OPTIONS]" : "",
            has_operands ? " " : "", has_operands ? command->operands : "");
    fprintf(out, "%c%s%s\n", toupper((unsigned char)command->summary[0]), command->summary + 1,
            text_ends_with(command->summary, ".") ? "" : ".");
    if (has_flags)
        print_flags(out, flags);
    if (command->example)
        fprintf(out, "\nExample:\n  %s\n", command->example);
}
