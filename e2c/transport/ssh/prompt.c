#include "prompt.h"

#include "e2c/base/files.h"
#include "e2c/loop/loop.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static unsigned prompts_shown;

unsigned prompt_get_count(void)
{
    return prompts_shown;
}

static char *read_answer(int terminal, char interrupt_key)
{
    char line[1024];
    struct pollfd input = {.fd = terminal, .events = POLLIN};
    ssize_t length = poll(&input, 1, -1) > 0 ? read(terminal, line, sizeof line) : -1;
    char *answer = nullptr;
    if (length > 0 && line[length - 1] == interrupt_key)
        loop_interrupt(SIGINT);
    else if (length > 0)
        answer = xstrndup(line, (size_t)length - (line[length - 1] == '\n'));
    explicit_bzero(line, sizeof line);
    return answer;
}

char *prompt_read_answer(const struct route *route, bool is_secret, const char *question)
{
    if (config_equals(route->settings, "batchmode", "yes") || loop_get_interrupt())
        return nullptr;
    autoclose int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    struct termios saved;
    if (terminal < 0 || tcgetpgrp(terminal) != getpgrp() || tcgetattr(terminal, &saved) < 0)
        return nullptr;

    /* Ctrl-C terminates the input line, so that the terminal settings are always restored. */
    struct termios prompt_mode = saved;
    prompt_mode.c_iflag |= ICRNL;
    prompt_mode.c_lflag =
        (prompt_mode.c_lflag & ~(tcflag_t)(ISIG | ECHO)) | ICANON | (is_secret ? 0 : ECHO);
    prompt_mode.c_cc[VEOL] = saved.c_cc[VINTR];
    tcsetattr(terminal, TCSAFLUSH, &prompt_mode);
    (void)write_all(terminal, "\r\n", 2);
    (void)write_all(terminal, question, strlen(question));
    char *answer = read_answer(terminal, (char)saved.c_cc[VINTR]);
    if (is_secret || !answer)
        (void)write_all(terminal, "\r\n", 2);
    tcsetattr(terminal, TCSANOW, &saved);
    prompts_shown++;
    return answer;
}
