/* What to sample and where, from the options or from Remora's variables and names. */
#include "monitor.h"

#include "../arguments.h"
#include "../display/display.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <string.h>

#define BASIC_MODULES                                                                              \
    (MODULE_BIT(MODULE_CPU) | MODULE_BIT(MODULE_PROCESS) | MODULE_BIT(MODULE_MEMORY))

static enum compatibility_mode compatibility_mode;

enum compatibility_mode monitor_get_compatibility_mode(void)
{
    return compatibility_mode;
}

char **monitor_translate_remora(int *argc, char **argv)
{
    static char **words;
    static char monitor[] = "monitor", help[] = "--help", version[] = "--version";
    const char *name = *argc > 0 ? path_get_basename(argv[0]) : "";
    compatibility_mode = text_equal(name, "remora")            ? AS_REMORA
                         : text_equal(name, "remora_mem_safe") ? AS_REMORA_MEM_SAFE
                                                               : AS_E2C;
    if (compatibility_mode == AS_E2C)
        return argv;
    words = xcalloc((size_t)*argc + 2, sizeof *words);
    words[0] = argv[0];
    words[1] = monitor;
    for (int i = 1; i < *argc; i++)
        words[i + 1] = argv[i];
    if (*argc == 2 && text_is_one_of(argv[1], (const char *[]){"-v", "-version", "-help", nullptr}))
        words[2] = argv[1][1] == 'v' ? version : help;
    ++*argc;
    return words;
}

struct named_setting {
    const char *name; /* as the user gave it */
    const char *text; /* NULL if it was not */
};

static struct named_setting get_variable_setting(const char *name)
{
    const char *text = getenv(name);
    return (struct named_setting){name, text && *text ? text : nullptr};
}

/* `option` starts with its dashes. */
static struct named_setting get_option_or_default(const struct value *flags, const char *option,
                                                  struct named_setting other)
{
    const char *text = map_get_text(flags, option + 2);
    return text ? (struct named_setting){option, text} : other;
}

static int locate_setting_error(struct named_setting setting, struct error *err)
{
    error_wrap(err, "%s", setting.name);
    return error_status(err, STATUS_USAGE);
}

/* Leaves `*out` unchanged if the variable is not set. */
[[nodiscard]] static int read_switch(const char *name, bool *out, struct error *err)
{
    if (!get_variable_setting(name).text)
        return 0;
    autofree char *lower = text_to_lower(get_variable_setting(name).text);
    bool is_number = lower[strspn(lower, "0123456789")] == '\0';
    bool is_off = lower[strspn(lower, "0")] == '\0' ||
                  text_is_one_of(lower, (const char *[]){"false", "no", "off", nullptr});
    if (!is_off && !is_number &&
        !text_is_one_of(lower, (const char *[]){"true", "yes", "on", nullptr}))
        return usage_error(err, "%s must be 0 or 1, not '%.60s'", name,
                           get_variable_setting(name).text);
    *out = !is_off;
    return 0;
}

[[nodiscard]] static int read_mode(unsigned *modules, struct error *err)
{
    const char *mode_name = get_variable_setting("REMORA_MODE").text;
    autofree char *mode = text_to_lower(mode_name ?: "full");
    if (!text_is_one_of(mode, (const char *[]){"full", "basic", "monitor", nullptr}))
        return usage_error(err, "REMORA_MODE must be FULL, BASIC or MONITOR, not '%.60s'",
                           mode_name);
    *modules = text_equal(mode, "basic") ? BASIC_MODULES : ALL_MODULES;
    return 0;
}

static void warn_about_unsupported_module(struct named_setting setting, const char *name)
{
    autofree char *text = xasprintf("%s: e2c lacks Remora's module %s", setting.name, name);
    event_message("warning", (struct source_location){0}, text,
                  text_equal(name, "dvs")
                      ? nullptr
                      : "for the share of time in MPI, record the program with `e2c trace record`, "
                        "then see `e2c trace show --summary`");
}

[[nodiscard]] static int read_module_names(struct named_setting setting, unsigned *modules,
                                           struct error *err)
{
    autofree char *text = xstrdup(setting.text);
    autovalue struct value *names = value_list();
    autovalue struct value *unsupported = value_list();
    for (char *rest = text, *name = nullptr; (name = strsep(&rest, ", :;\t\n"));)
        list_add(names, *name ? value_string(name) : nullptr);
    int status = modules_parse(names, modules, unsupported, err);
    LIST_EACH (name, unsupported)
        warn_about_unsupported_module(setting, value_get_text(name));
    return status < 0 ? locate_setting_error(setting, err) : 0;
}

[[nodiscard]] static int read_modules(const struct value *flags, unsigned *modules,
                                      struct error *err)
{
    if (read_mode(modules, err) < 0)
        return -1;
    bool has_gpu = *modules & MODULE_BIT(MODULE_GPU);
    bool allows_gpu = true;
    for (const char *const *name = (const char *[]){"REMORA_GPU", "REMORA_CUDA", nullptr}; *name;
         name++) {
        if (read_switch(*name, &has_gpu, err) < 0 || read_switch(*name, &allows_gpu, err) < 0)
            return -1;
    }
    *modules = has_gpu ? *modules | MODULE_BIT(MODULE_GPU) : *modules & ~MODULE_BIT(MODULE_GPU);
    struct named_setting names =
        get_option_or_default(flags, "--modules", get_variable_setting("REMORA_MODULES"));
    if (names.text && read_module_names(names, modules, err) < 0)
        return -1;
    if (!allows_gpu && !map_get(flags, "modules"))
        *modules &= ~MODULE_BIT(MODULE_GPU);
    return 0;
}

[[nodiscard]] static int read_min_memory(const struct value *flags,
                                         struct monitor_settings *settings, struct error *err)
{
    struct named_setting remora = get_variable_setting("REMORA_FREEMEM");
    autofree char *gigabytes = xasprintf("%sG", remora.text ?: "0.5");
    remora.text = compatibility_mode == AS_REMORA_MEM_SAFE ? gigabytes : nullptr;
    struct named_setting minimum = get_option_or_default(flags, "--min-memory", remora);
    uint64_t bytes = 0;
    if (minimum.text && parse_size(minimum.text, &bytes, err) < 0)
        return locate_setting_error(minimum, err);
    settings->min_memory_bytes = (double)bytes;
    if (bytes > 0)
        settings->modules |= MODULE_BIT(MODULE_MEMORY);
    return 0;
}

[[nodiscard]] static int read_settings(const struct value *flags, struct monitor_job *job,
                                       struct error *err)
{
    struct monitor_settings *settings = &job->settings;
    struct named_setting period =
        get_option_or_default(flags, "--period", get_variable_setting("REMORA_PERIOD"));
    settings->period_s = compatibility_mode == AS_E2C ? 1 : 10;
    if (period.text && parse_period(period.text, &settings->period_s, err) < 0)
        return locate_setting_error(period, err);
    bool is_verbose = false;
    bool warns = true;
    job->writes_report = true;
    if (read_modules(flags, &settings->modules, err) < 0 ||
        read_min_memory(flags, settings, err) < 0 ||
        read_switch("REMORA_PLOT_RESULTS", &job->writes_report, err) < 0 ||
        read_switch("REMORA_VERBOSE", &is_verbose, err) < 0 ||
        read_switch("REMORA_WARNING", &warns, err) < 0)
        return -1;
    settings->is_quiet_about_memory = !warns;
    if (is_verbose)
        display_configure(display_get_stderr(), (struct display_options){.debug = true});
    return 0;
}

/* A job whose nodes cannot be determined should still run. */
[[nodiscard]] static int find_hosts(const struct value *flags, struct monitor_hosts *hosts,
                                    struct error *err)
{
    struct named_setting list = get_option_or_default(flags, "--hosts", (struct named_setting){0});
    if (monitor_hosts_find(hosts, list.text, err) == 0)
        return 0;
    if (list.text)
        return locate_setting_error(list, err);
    event_warning("%s; not all of the job's nodes are monitored", err->message);
    error_clear(err);
    return 0;
}

int monitor_job_configure(struct monitor_job *job, const struct value *flags, struct error *err)
{
    return read_settings(flags, job, err) < 0 ? -1 : find_hosts(flags, &job->hosts, err);
}
