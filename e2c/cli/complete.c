/* Shell completion from the command and flag tables. The scripts in packaging/ only pass in the
 * words and print the candidates. */
#include "arguments.h"
#include "generators.h"

#include "e2c/base/text.h"
#include "e2c/provider/provider.h"

#include <stdio.h>
#include <string.h>

struct completion_state {
    const struct command *command;
    const struct flag *pending_flag; /* the flag just before the cursor, if it takes one */
    size_t operand;
    bool is_trailing;
};

static void consume_word(struct completion_state *cursor, const char *word)
{
    if (cursor->pending_flag) {
        /* bash makes a word of the "=" in --name=value. */
        cursor->pending_flag = text_equal(word, "=") ? cursor->pending_flag : nullptr;
    } else if (text_equal(word, "--")) {
        cursor->is_trailing = true;
    } else if (word[0] == '-' && word[1]) {
        const struct flag *flag = word[1] == '-' ? flag_find(cursor->command, word + 2, 0)
                                  : word[2]      ? nullptr
                                                 : flag_find(cursor->command, nullptr, word[1]);
        cursor->pending_flag = flag && flag->argument ? flag : nullptr;
    } else if (cursor->command) {
        cursor->operand++;
    } else {
        cursor->command = command_find(word);
    }
}

static void complete_flags(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++)
        printf("--%s:%s\n", flag->name, flag->help);
}

/* `name` is the help's name for the operand or the flag's value. */
static void complete_values(const char *name)
{
    static const char *const directories[] = {"SCENARIO", "ARTIFACTS", "DIR", nullptr};
    if (text_equal(name, "PROVIDER")) {
        for (const struct provider *const *item = providers; *item; item++)
            puts((*item)->name);
    } else if (strchr(name, '|') && strpbrk(name, "abcdefghijklmnopqrstuvwxyz")) {
        autovalue struct value *choices = text_split(name, '|');
        LIST_EACH (choice, choices)
            puts(value_get_text(choice));
    } else {
        puts(text_is_one_of(name, directories) ? ":folders" : ":files");
    }
}

static void complete_operand(const struct completion_state *cursor)
{
    autovalue struct value *names = command_list_operand_names(cursor->command);
    const char *name = value_get_text(list_get(names, cursor->operand));
    if (name)
        complete_values(name);
    else if (cursor->command->operands && strstr(cursor->command->operands, "..."))
        puts(":files");
}

int generate_completions(char *const *words, struct error *)
{
    struct completion_state cursor = {0};
    for (; words[0] && words[1] && !cursor.is_trailing; words++)
        consume_word(&cursor, words[0]);
    if (cursor.is_trailing) {
        puts(":files");
    } else if (cursor.pending_flag) {
        complete_values(cursor.pending_flag->argument);
    } else if (words[0] && words[0][0] == '-') {
        autofree struct flag *flags = command_list_flags(cursor.command);
        complete_flags(flags);
        complete_flags(global_flags);
    } else if (cursor.command) {
        complete_operand(&cursor);
    } else {
        for (const struct command *const *item = commands; *item; item++)
            printf("%s:%s\n", (*item)->name, (*item)->summary);
    }
    return 0;
}
