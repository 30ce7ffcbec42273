/* `e2c doctor` checks for vm nodes. Boots and downloads nothing. */
#include "e2c/base/files.h"
#include "vm.h"

static void report_failure(doctor_report *report, void *context, struct error *err)
{
    report(false, err->message, err->hint, context);
    error_clear(err);
}

[[nodiscard]] static int check_required_programs(const struct kernel *kernel,
                                                 struct value *programs, struct error *err)
{
    autofree char *busybox = busybox_find();
    autofree char *apt = path_find_program("apt-get");
    if (choose_required_programs(programs, err) < 0)
        return -1;
    if (apt || (kernel && busybox))
        return 0;
    const char *missing = kernel ? "static busybox" : "readable kernel with virtio and 9p";
    error_set(err, "vm nodes need a %s, and there is no apt-get to fetch one with", missing);
    return error_hint(err, "install your distribution's %s", missing);
}

static struct kernel *find_kernel(void)
{
    autofree char *cached = cache_get_path(CACHED_KERNEL);
    struct kernel *installed = kernel_find("/");
    return installed ? installed : kernel_find(cached);
}

void vm_report_prerequisites(doctor_report *report, void *context)
{
    autoerror struct error err = {0};
    autovalue struct value *programs = value_map();
    scoped(kernel) struct kernel *kernel = find_kernel();
    if (check_required_programs(kernel, programs, &err) < 0) {
        report_failure(report, context, &err);
        return;
    }
    autofree char *qemu = xasprintf("QEMU is installed: %s", map_get_text(programs, "qemu"));
    report(true, qemu, nullptr, context);

    autofree char *cached = cache_get_path(CACHED_KERNEL);
    autofree char *source =
        kernel
            ? xasprintf("guests boot %s", kernel->image)
            : xasprintf("no kernel here suits guests; the first run downloads one into %s", cached);
    report(true, source, nullptr, context);

    if (kvm_check(&err) == 0) {
        report(true, "guests run at full speed, with KVM", nullptr, context);
    } else {
        error_wrap(&err, "guests run slowly, under software emulation");
        report_failure(report, context, &err);
    }
    if (choose_program(programs, "rdma", "rdma", "iproute2", &err) == 0) {
        report(true, "rdma: true can give guests a Soft-RoCE device", nullptr, context);
    } else {
        error_wrap(&err, "with rdma: true");
        report_failure(report, context, &err);
    }
}
