/* NVIDIA GPUs, read from one nvidia-smi process that prints a line per GPU every period. A static
 * program cannot load NVML. */
#include "source.h"

#include "../process_state.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define QUERY                                                                                      \
    "--query-gpu=index,utilization.gpu,utilization.memory,memory.used,power.draw,temperature.gpu"

enum { INDEX, BUSY, MEMORY_BUSY, MEBIBYTES, WATTS, CELSIUS, FIELDS };
enum { MAX_GPUS = 64, MAX_LINE_LENGTH = 200, READ_STEP = 4096 };

static struct {
    bool was_tried;
    pid_t pid;
    int fd;
    struct buffer unread;
    char *absence_reason; /* why there is no reading yet */
    struct gpu {
        double field[FIELDS];
        bool is_fresh;
        double put_at;
    } gpus[MAX_GPUS];
} smi = {.fd = -1};

static void set_absence_reason(char *reason)
{
    free(smi.absence_reason);
    smi.absence_reason = reason;
}

[[noreturn]] static void exec_smi(const char *program, const char *loop, int output)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    silence_standard_streams();
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    close_descriptors_except(-1);
    reset_signals();
    execl(program, "nvidia-smi", QUERY, "--format=csv,noheader,nounits", loop, (char *)nullptr);
    _exit(127);
}

/* On a terminal it prints each line at once, however it buffers a pipe. */
static void start_smi(const struct sample *sample)
{
    smi.was_tried = true;
    autofree char *program =
        *sample->root ? path_join(sample->root, "nvidia-smi") : path_find_program("nvidia-smi");
    set_absence_reason(xstrdup("no nvidia-smi"));
    int pipe_fds[2];
    if (!program || !path_exists(program) ||
        (openpty(&pipe_fds[0], &pipe_fds[1], nullptr, nullptr, nullptr) < 0 && pipe(pipe_fds) < 0))
        return;
    autofree char *loop = xasprintf("--loop-ms=%.0f", sample->period_s * 1000);
    if ((smi.pid = fork()) == 0)
        exec_smi(program, loop, pipe_fds[1]);
    close(pipe_fds[1]);
    smi.fd = pipe_fds[0];
    fcntl(smi.fd, F_SETFL, O_NONBLOCK);
    set_absence_reason(xstrdup("nvidia-smi gave no reading"));
}

/* A field that a GPU lacks reads "[N/A]" or "[Not Supported]". */
static void parse_line(const char *line)
{
    autovalue struct value *cells = text_split(line, ',');
    double field[FIELDS];
    for (size_t i = 0; i < FIELDS; i++) {
        const char *cell = value_get_text(list_get(cells, i)) ?: "";
        char *end = nullptr;
        double number = strtod(cell, &end);
        field[i] = end == cell ? NAN : number;
    }
    if (value_get_count(cells) == FIELDS && field[INDEX] >= 0 && field[INDEX] < MAX_GPUS) {
        struct gpu *gpu = &smi.gpus[(size_t)field[INDEX]];
        memcpy(gpu->field, field, sizeof field);
        gpu->is_fresh = true;
        set_absence_reason(nullptr);
    } else if (*line && smi.absence_reason && !strchr(smi.absence_reason, ':')) {
        set_absence_reason(xasprintf("nvidia-smi says: %.*s", MAX_LINE_LENGTH, line));
    }
}

static void read_smi_output(void)
{
    for (ssize_t count = 1; smi.fd >= 0 && count > 0;) {
        count = read(smi.fd, buffer_reserve(&smi.unread, READ_STEP), READ_STEP);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            close_fd(&smi.fd);
        buffer_resize(&smi.unread, smi.unread.length + (size_t)(count > 0 ? count : 0));
        for (char *end = nullptr; (end = memchr(smi.unread.data, '\n', smi.unread.length));) {
            *end = '\0';
            autofree char *line = text_trim(smi.unread.data);
            parse_line(line);
            buffer_drop_front(&smi.unread, (size_t)(end + 1 - smi.unread.data));
        }
    }
}

static void put_gpu(struct sample *sample, struct gpu *gpu)
{
    autofree char *index = xasprintf("%.0f", gpu->field[INDEX]);
    sample_put(sample, METRIC_GPU_BUSY, index, gpu->field[BUSY]);
    sample_put(sample, METRIC_GPU_MEMORY_BUSY, index, gpu->field[MEMORY_BUSY]);
    sample_put(sample, METRIC_GPU_MEMORY, index, gpu->field[MEBIBYTES] * (1 << 20));
    sample_put(sample, METRIC_GPU_POWER, index, gpu->field[WATTS]);
    sample_put(sample, METRIC_GPU_TEMPERATURE, index, gpu->field[CELSIUS]);
    double seconds = gpu->put_at > 0 ? sample->time - gpu->put_at : sample->interval_s;
    sample_add_total(sample, "gpu_energy_j", gpu->field[WATTS] * seconds);
    gpu->put_at = sample->time;
    gpu->is_fresh = false;
}

static const char *read_gpus(struct sample *sample, const struct value *)
{
    if (!smi.was_tried)
        start_smi(sample);
    read_smi_output();
    double mebibytes = NAN;
    for (struct gpu *gpu = smi.gpus; gpu < smi.gpus + MAX_GPUS; gpu++) {
        if (!gpu->is_fresh)
            continue;
        if (!isnan(gpu->field[MEBIBYTES]))
            mebibytes = fmax(mebibytes, 0) + gpu->field[MEBIBYTES];
        put_gpu(sample, gpu);
    }
    sample_raise_total(sample, "peak_gpu_memory_bytes", mebibytes * (1 << 20));
    return smi.absence_reason;
}

/* It is not waited for, since it hangs if a GPU does. */
static void stop_smi(void)
{
    if (smi.pid > 0)
        kill(smi.pid, SIGKILL);
    close_fd(&smi.fd);
    buffer_clear(&smi.unread);
    free(smi.absence_reason);
    memset(&smi, 0, sizeof smi);
    smi.fd = -1;
}

const struct source gpu_source = {.read = read_gpus, .end = stop_smi};
