#include "slurm.h"

#include "../request.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_WALLTIME_S = 3600, MAX_DIRECTORY_LENGTH = 40 };

const char *slurm_get_borrowed_job(const struct lease_request *request)
{
    const char *job = request_get_text(request, "job_id");
    if (!job)
        job = getenv("SLURM_JOB_ID");
    return job && *job ? job : nullptr;
}

char *slurm_format_job_name(const struct lease_request *request, const char *lease_id)
{
    const char *configured = request_get_text(request, "job_name");
    char *name = xasprintf("%.40s-%s", configured ? configured : "e2c", lease_id);
    for (char *cursor = name; *cursor; cursor++) {
        if (!isalnum((unsigned char)*cursor) && *cursor != '-')
            *cursor = '_';
    }
    return name;
}

char *slurm_get_directory_prefix(const struct lease_request *request, const char *lease_id)
{
    const char *base = request_get_text(request, "tmp_dir");
    return xasprintf("%s/.e2c-%s-", base ? base : "/tmp", lease_id);
}

static struct value *format_nodelist_option(const struct lease_request *request)
{
    autovalue struct value *servers = request_list_servers(request);
    autofree char *names = text_join(servers, ",");
    return value_get_count(servers) ? value_printf("--nodelist=%s", names) : nullptr;
}

struct value *slurm_build_sbatch_command(const struct lease_request *request, const char *name)
{
    static const char *const passed_on[] = {"partition", "account", "qos", "constraint", "gres"};
    uint64_t seconds = request->testbed->walltime_s ?: DEFAULT_WALLTIME_S;
    struct value *argv =
        LIST(value_string("sbatch"), value_string("--parsable"),
             value_printf("--job-name=%s", name), value_printf("--nodes=%zu", request->count),
             value_printf("--time=%" PRIu64, (seconds + 59) / 60), format_nodelist_option(request),
             request_get_flag(request, "exclusive", true) ? value_string("--exclusive") : nullptr);
    /* A requeued job would have lost its agents; one that loses a node can still finalize. */
    slurm_add_words(argv, (const char *[]){"--no-requeue", "--no-kill", "--chdir=/",
                                           "--output=/dev/null", nullptr});
    for (size_t i = 0; i < ARRAY_LEN(passed_on); i++) {
        const char *text = request_get_text(request, passed_on[i]);
        if (text)
            list_add(argv, value_printf("--%s=%s", passed_on[i], text));
    }
    LIST_EACH (option, request_get_setting(request, "options"))
        list_add(argv, value_string(value_get_text(option)));
    return argv;
}

/* sbatch also accepts a prefix of an option's name. */
static bool is_reserved_option(const char *option)
{
    static const char *const reserved[] = {"--job-name", "--nodes",    "--time",     "--wrap",
                                           "--array",    "--wait",     "--clusters", "--requeue",
                                           "--nodelist", "--test-only"};
    size_t length = strcspn(option, "=");
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++) {
        if (strncmp(option, reserved[i], length) == 0)
            return true;
    }
    return false;
}

static void check_options(const struct value *options, struct diagnostics *diagnostics)
{
    if (!options || !field_expect(options, VALUE_LIST, "'options'", diagnostics))
        return;
    LIST_EACH (option, options) {
        const char *text = value_get_text(option);
        if (!text || !text_starts_with(text, "--")) {
            field_reject(option, "each of 'options'", "a long option such as --mem=4G",
                         diagnostics);
        } else if (is_reserved_option(text)) {
            diagnose(diagnostics, SEVERITY_ERROR, option->location,
                     "e2c cannot pass '%.60s' to sbatch", text);
            diagnose_hint(diagnostics,
                          "it submits one job, from job_name, walltime and the services' "
                          "quantity and servers");
        }
    }
}

static const struct source_location *find_shaping(const struct scenario *scenario)
{
    if (shape_constrains(&scenario->network_defaults))
        return &scenario->network_defaults_location;
    for (size_t i = 0; i < scenario->rule_count; i++) {
        if (shape_constrains(&scenario->rules[i].shape))
            return &scenario->rules[i].location;
    }
    return scenario->event_count ? &scenario->events[0].rule.location : nullptr;
}

static void check_shaping(const struct scenario *scenario, struct diagnostics *diagnostics)
{
    const struct source_location *location = find_shaping(scenario);
    if (!location || geteuid() == 0)
        return;
    /* The nodes that need shaping are known only after plugins have assigned the roles. */
    bool is_certain = scenario->testbed_count == 1;
    diagnose(diagnostics, is_certain ? SEVERITY_ERROR : SEVERITY_RISK, *location,
             "shaping links needs root, and Slurm runs e2c's agents as you");
    diagnose_hint(diagnostics, "%s",
                  is_certain ? "remove the rules, or rehearse them with --on local"
                             : "if no shaped link starts on a Slurm node, add --force");
}

void slurm_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const struct setting_spec specs[] = {
        {"partition", SETTING_TEXT},    {"account", SETTING_TEXT}, {"qos", SETTING_TEXT},
        {"constraint", SETTING_TEXT},   {"gres", SETTING_TEXT},    {"exclusive", SETTING_FLAG},
        {"options", SETTING_OTHER},     {"job_id", SETTING_OTHER}, {"network", SETTING_NETWORK},
        {"max_wait", SETTING_DURATION}, {"tmp_dir", SETTING_TEXT}, {nullptr},
    };
    const struct value *settings = request->testbed->settings;
    request_check(request, specs, diagnostics);
    field_read_integer(settings, "job_id", 1, UINT32_MAX, &(int64_t){0}, diagnostics);
    check_options(field_get(settings, "options"), diagnostics);
    const char *base = request_get_text(request, "tmp_dir");
    if (base && (base[0] != '/' || strlen(base) > MAX_DIRECTORY_LENGTH))
        field_reject(field_get(settings, "tmp_dir"), "'tmp_dir'",
                     "an absolute path of at most 40 characters", diagnostics);
    check_shaping(request->scenario, diagnostics);
}
