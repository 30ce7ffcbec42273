/* `doctor` and `check-testbeds`: report this machine's capabilities. */
#include "command.h"
#include "display/screen.h"

#include "e2c/base/files.h"
#include "e2c/provider/provider.h"

#include <errno.h>

static void print_check_result(const char *label, const char *mark, enum text_style tone,
                               const char *description, const char *remedy)
{
    struct screen screen = screen_create(stdout);
    autobuffer struct buffer lines = {0};
    int indent = label ? 16 : 2;
    screen_add(&screen, &lines, STYLE_BOLD, "%-*s", indent, label ?: "");
    screen_add(&screen, &lines, tone, "%-5s", mark);
    screen_add(&screen, &lines, STYLE_PLAIN, "%s", description);
    buffer_add_char(&lines, '\n');
    if (remedy) {
        screen_add(&screen, &lines, STYLE_FAINT, "%*sremedy: %s", indent + 5, "", remedy);
        buffer_add_char(&lines, '\n');
    }
    screen_print(&screen, &lines);
}

/* A doctor_report whose context is the line's label, or NULL. */
static void print_report(bool is_available, const char *description, const char *remedy,
                         void *label)
{
    print_check_result(label, is_available ? "ok" : "no",
                       is_available ? STYLE_SUCCESS : STYLE_WARNING, description, remedy);
}

static void print_heading(const char *heading)
{
    struct screen screen = screen_create(stdout);
    autobuffer struct buffer line = {0};
    screen_add(&screen, &line, STYLE_BOLD, "%s", heading);
    buffer_add_char(&line, '\n');
    screen_print(&screen, &line);
}

static void report_ansible(void)
{
    autofree char *ansible = path_find_program("ansible-playbook");
    autofree char *description =
        ansible ? xasprintf("modules that e2c lacks are handed to %s", ansible)
                : xasprintf("Ansible is not installed, so only e2c's own modules can be used");
    print_report(ansible, description,
                 ansible ? nullptr : "install ansible, if `e2c plan` asks for it", nullptr);
}

[[nodiscard]] static int handle_doctor(const struct invocation *, struct error *)
{
    for (const struct provider *const *provider = providers; *provider; provider++) {
        if (!(*provider)->doctor)
            continue;
        print_heading((*provider)->name);
        (*provider)->doctor(print_report, nullptr);
    }
    print_heading("workflows");
    report_ansible();
    return STATUS_OK;
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "say what this machine can and cannot do, and the remedy",
    .example = "e2c doctor",
    .run = handle_doctor,
};

/* `context` points to the testbed's name, until its verdict has been printed. */
static void print_verdict(bool is_available, const char *description, const char *remedy,
                          void *context)
{
    char **name = context;
    if (*name)
        print_report(is_available, description, remedy, *name);
    *name = nullptr;
}

static void print_access(const struct provider *provider)
{
    autoerror struct error err = {0};
    autofree char *line = provider->check_access(&err);
    if (line)
        print_check_result(provider->name, "ok", STYLE_SUCCESS, line, nullptr);
    else
        print_check_result(provider->name, "no", err.code == ENOENT ? STYLE_FAINT : STYLE_WARNING,
                           err.message, err.hint);
}

[[nodiscard]] static int handle_check_testbeds(const struct invocation *, struct error *)
{
    static const char *const unsupported_names[] = {
#define PROVIDER(name)
#define UNSUPPORTED(name) #name,
#include "e2c/scenario/testbeds.def"
        nullptr};
    for (const struct provider *const *provider = providers; *provider; provider++) {
        const char *name = (*provider)->name;
        if ((*provider)->check_access)
            print_access(*provider);
        else if ((*provider)->doctor)
            (*provider)->doctor(print_verdict, &name);
        else
            print_check_result(name, "?", STYLE_FAINT,
                               "not tried, as only a scenario names its machines", nullptr);
    }
    for (const char *const *name = unsupported_names; *name; name++)
        print_check_result(*name, "no", STYLE_FAINT,
                           "e2c has no provider for it; --on local rehearses its scenarios",
                           nullptr);
    return STATUS_OK;
}

const struct command check_testbeds_command = {
    .name = "check-testbeds",
    .operands = "",
    .summary = "say which testbeds can be used from here",
    .example = "e2c check-testbeds",
    .run = handle_check_testbeds,
};
