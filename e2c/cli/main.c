#include "arguments.h"
#include "display/display.h"
#include "generators.h"
#include "help.h"
#include "monitor/monitor.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/provider/provider.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

/* Otherwise the first files opened would get descriptors 0 to 2, and receive the program's
 * output. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            _exit(STATUS_FAILED);
    }
}

/* Unlike SIG_IGN, a handler is not inherited by the programs that e2c starts. */
static void handle_write_signal(int)
{
}

/* Every node takes a connection and two output files. */
static void raise_open_files_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

[[nodiscard]] static int dispatch_command(int argc, char **argv, struct error *err)
{
    autocommandline struct command_line arguments = {0};
    if (settings_load(err) < 0 || command_line_parse(&arguments, argc, argv, err) < 0)
        return -1;
    if (map_get(arguments.flags, "version")) {
        puts("e2c " E2C_VERSION);
        return STATUS_OK;
    }
    bool is_help_requested = map_get(arguments.flags, "help") != nullptr;
    if (is_help_requested || !arguments.command) {
        help_print(is_help_requested ? stdout : stderr, arguments.command);
        return is_help_requested ? STATUS_OK : STATUS_USAGE;
    }
    display_configure(display_get_stderr(),
                      (struct display_options){
                          .debug = map_get_bool(arguments.flags, "debug", false),
                          .output = map_get_bool(arguments.flags, "verbose", false),
                          .failures_only = map_get_bool(arguments.flags, "mute-ansible", false),
                      });
    struct invocation invocation = {arguments.flags, arguments.operands, arguments.trailing,
                                    arguments.argv};
    return arguments.command->run(&invocation, err);
}

static int print_error(const struct error *err)
{
    if (err->status == STATUS_INTERRUPTED)
        return STATUS_INTERRUPTED + (loop_get_interrupt() ?: SIGINT);
    event_error(err);
    return err->status == STATUS_OK ? STATUS_FAILED : (int)err->status;
}

/* Reports a failed write, so that a script cannot mistake truncated output for complete output. */
static int finish_output(int status)
{
    /* The errno of an earlier failure is lost, so repeat the write: a closed pipe needs no
     * message. */
    if (ferror(stdout))
        putchar('\n');
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    autoerror struct error err = {0};
    if (errno == 0)
        error_set(&err, "cannot write to standard output");
    else
        error_errno(&err, "cannot write to standard output");
    if (err.code != EPIPE)
        event_error(&err);
    return status ?: STATUS_FAILED;
}

int main(int argc, char **argv)
{
    process_state_save(argv);
    argv = monitor_translate_remora(&argc, argv);
    generator *generate = argc > 1 ? generator_find(argv[1]) : nullptr;
    if (!generate && argc > 1 && text_starts_with(argv[1], "__"))
        return provider_helper_main(argc, argv);
    fill_standard_descriptors();
    signal(SIGPIPE, handle_write_signal);
    signal(SIGXFSZ, handle_write_signal);
    raise_open_files_limit();

    struct display *display = display_get_stderr();
    event_subscribe(display_event, display);
    autoerror struct error err = {0};
    int status = generate ? generate(argv + 2, &err) : dispatch_command(argc, argv, &err);
    return finish_output(status < 0 ? print_error(&err) : status);
}
