/* The operation exec. */
#include "completion.h"
#include "descendants.h"
#include "e2c/base/clock.h"
#include "jobs.h"

#include <unistd.h>

[[nodiscard]] static int send_output(void *context, int stream, const char *bytes, size_t length,
                                     struct error *err)
{
    return request_write(context, stream, bytes, length, err);
}

[[nodiscard]] static int run_in_foreground(struct request *request, struct program *program,
                                           struct exec_reply *reply, struct error *err)
{
    if (program_follow(program, NO_DEADLINE, send_output, request, err) < 0)
        return -1;
    reply->rc = program->rc;
    reply->end = clock_wall();
    if (program_reap_children(program)) {
        request_detach(request);
        program_wait_for_orphans(program);
    }
    return 0;
}

int serve_exec(struct request *request, const struct exec_request *args, struct exec_reply *reply,
               struct error *err)
{
    autoprogram struct program program = PROGRAM_INIT;
    reply->start = clock_wall();
    int started = program_start(&program, request, args, &reply->skipped_by, err);
    if (started <= 0)
        return started;
    autoclose int completion_fd = completion_begin(args, reply->start);
    int result = args->is_job ? job_run(request, &program, &args->label, reply, err)
                              : run_in_foreground(request, &program, reply, err);
    completion_end(completion_fd, &program);
    if (result < 0)
        descendants_terminate(&(pid_t){getpid()}, 1, 0);
    return result;
}
