/* The controller's side of the `vm` provider. */
#include "vm.h"
#include "../request.h"

#include "../providers.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/scenario/fields.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

constexpr int DEFAULT_MEMORY_MIB = 1024;
constexpr int MIN_MEMORY_MIB = 256;
constexpr int MAX_CPUS = 255;

[[nodiscard]] static int read_memory(const struct value *settings, uint64_t *mebibytes,
                                     struct error *err)
{
    const struct value *setting = field_get(settings, "memory");
    *mebibytes = DEFAULT_MEMORY_MIB;
    if (!setting)
        return 0;
    autofree char *text = value_to_text(setting);
    uint64_t bytes = 0;
    if (parse_size(text, &bytes, err) < 0) {
        error_wrap(err, "memory");
        return error_locate(err, setting->location);
    }
    *mebibytes = bytes >> 20;
    if (*mebibytes >= MIN_MEMORY_MIB)
        return 0;
    error_at(err, setting->location, "memory: a guest needs at least %dM, and '%s' is less",
             MIN_MEMORY_MIB, text);
    return error_hint(err, "give a size with its unit, such as 512M or 2G");
}

/* NULL when the scenario names none. */
static char *get_configured_kernel(const struct lease_request *request)
{
    const char *text = scalar_get_text(field_get(request->testbed->settings, "kernel"));
    return text ? kernel_resolve_path(text, request->scenario->directory) : nullptr;
}

[[nodiscard]] static int read_cpus(const struct value *settings, int *cpu_count, struct error *err)
{
    const struct value *value = field_get(settings, "cpus");
    double cores = 1;
    if (value && (limit_parse(LIMIT_CPUS, value, &cores, err) < 0 || cores != floor(cores) ||
                  cores > MAX_CPUS)) {
        error_at(err, value->location, "'cpus' must be a whole number of cores from 1 to %d",
                 MAX_CPUS);
        return error_hint(err, "only local nodes can have a fraction of a core");
    }
    *cpu_count = (int)cores;
    return 0;
}

/* All guests have the same size, so a service's limit is enforced only if that size is within
 * it. */
[[nodiscard]] static int check_limit(const struct lease_request *request, enum limit_kind kind,
                                     double amount, struct error *err)
{
    int cpu_count = 0;
    uint64_t mebibytes = 0;
    if (read_cpus(request->testbed->settings, &cpu_count, err) < 0 ||
        read_memory(request->testbed->settings, &mebibytes, err) < 0)
        return -1;
    if (amount >= (kind == LIMIT_CPUS ? cpu_count : (double)(mebibytes << 20)))
        return 0;
    error_set(err, "each guest has cpus: %d and memory: %juM", cpu_count, (uintmax_t)mebibytes);
    return error_hint(err, "set the guests' size under environment.vm, or use local nodes");
}

static void check_request(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"kernel", "memory", "cpus", "rdma", nullptr};
    const struct value *settings = request->testbed->settings;
    supervised_check(request, keys, diagnostics);
    field_read_boolean(settings, "rdma", &(bool){false}, diagnostics);
    autoerror struct error err = {0};
    if (read_cpus(settings, &(int){0}, &err) < 0)
        diagnose_error(diagnostics, &err);
    uint64_t memory = 0;
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) >> 20;
    if (read_memory(settings, &memory, &err) < 0) {
        diagnose_error(diagnostics, &err);
    } else if (memory * request->count > machine) {
        diagnose(diagnostics, SEVERITY_WARNING, request->testbed->location,
                 "%zu guests of %ju MiB may need more than this machine's %ju MiB", request->count,
                 (uintmax_t)memory, (uintmax_t)machine);
        diagnose_hint(diagnostics, "lower 'memory', or use local nodes, which share the machine's");
    }
    const struct value *kernel_setting = field_get(settings, "kernel");
    autofree char *kernel = get_configured_kernel(request);
    if (kernel_setting && !kernel) {
        field_reject(kernel_setting, "'kernel'", "a file or a release", diagnostics);
    } else if (kernel_setting && access(kernel, R_OK) < 0) {
        diagnose(diagnostics, SEVERITY_ERROR, kernel_setting->location,
                 "cannot read the kernel %s: %s", kernel, strerror(errno));
        diagnose_hint(diagnostics,
                      "give a vmlinuz file or a release in /boot, or leave 'kernel' out");
    }
}

[[nodiscard]] static struct kernel *obtain_kernel(const struct lease_request *request,
                                                  struct error *err)
{
    autofree char *selected = get_configured_kernel(request);
    if (selected)
        return kernel_open(selected, err);
    struct kernel *kernel = kernel_find("/");
    if (kernel || cache_fill(CACHED_KERNEL, err) < 0)
        return kernel;
    autofree char *cached = cache_get_path(CACHED_KERNEL);
    kernel = kernel_find(cached);
    if (!kernel) {
        error_set(err, "%s holds no kernel that can boot a guest", cached);
        error_hint(err, "remove that directory to have it fetched again");
    }
    return kernel;
}

[[nodiscard]] static int choose_kernel(const struct lease_request *request, struct value *settings,
                                       struct error *err)
{
    scoped(kernel) struct kernel *kernel = obtain_kernel(request, err);
    if (!kernel)
        return -1;
    map_set(settings, "kernel", value_string(kernel->image));
    map_set(settings, "modules", value_string(kernel->modules));
    for (size_t i = 0; i < value_get_count(kernel->boot_modules); i++) {
        autofree char *key = xasprintf("module-%03zu", i);
        map_set(settings, key, value_ref(list_get(kernel->boot_modules, i)));
    }
    return 0;
}

[[nodiscard]] static int choose_busybox(struct value *settings, struct error *err)
{
    autofree char *installed = busybox_find();
    if (!installed && cache_fill(CACHED_BUSYBOX, err) < 0)
        return -1;
    autofree char *busybox = installed ? STEAL(installed) : busybox_find();
    map_set(settings, "busybox", value_string(busybox));
    return busybox ? 0 : error_set(err, "the package busybox-static gave no static busybox");
}

[[nodiscard]] static int choose_accelerator(struct value *settings, struct error *err)
{
    const char *requested = getenv("E2C_VM_ACCEL") ?: "";
    if (!text_is_one_of(requested, (const char *[]){"", "kvm", "tcg", nullptr}))
        return error_set(err, "E2C_VM_ACCEL must be kvm or tcg, not '%s'", requested);
    if (text_equal(requested, "tcg"))
        return 0;
    if (kvm_check(err) == 0)
        map_set(settings, "kvm", value_string("yes"));
    else if (requested[0])
        return error_wrap(err, "E2C_VM_ACCEL is kvm");
    error_clear(err);
    return 0;
}

[[nodiscard]] static int prepare_settings(const struct lease_request *request,
                                          struct value *settings, struct error *err)
{
    const struct value *testbed_settings = request->testbed->settings;
    uint64_t memory = 0;
    int cpus = 0;
    if (read_cpus(testbed_settings, &cpus, err) < 0 ||
        read_memory(testbed_settings, &memory, err) < 0 || choose_accelerator(settings, err) < 0 ||
        choose_required_programs(settings, err) < 0 ||
        (request_get_flag(request, "rdma", false) &&
         choose_program(settings, "rdma", "rdma", "iproute2", err) < 0) ||
        choose_busybox(settings, err) < 0 || choose_kernel(request, settings, err) < 0)
        return -1;
    map_set(settings, "memory_mib", value_printf("%ju", (uintmax_t)memory));
    map_set(settings, "cpus", value_printf("%d", cpus));
    return 0;
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    autovalue struct value *settings = value_map();
    if (prepare_settings(request, settings, err) < 0)
        return err->status == STATUS_INTERRUPTED ? -1 : error_status(err, STATUS_TESTBED);
    event_info("booting Linux %s %s", path_get_basename(map_get_text(settings, "modules")),
               map_get(settings, "kvm") ? "with KVM" : "under software emulation");
    return supervised_acquire(lease, request, STEAL(settings), err);
}

static const struct restricted_setting restricted_settings[] = {
    {"kernel", "boot a kernel of its choice", .is_path = true},
    {nullptr},
};

const struct provider vm_provider = {
    .name = "vm",
    .is_disposable = true,
    .supervisor_ops = &vm_supervisor_ops,
    .state_schema = &supervised_state_schema,
    .restricted_settings = restricted_settings,
    .check = check_request,
    .check_limit = check_limit,
    .acquire = acquire_lease,
    .is_alive = supervised_is_alive,
    .release = supervised_release,
    .doctor = vm_report_prerequisites,
};
