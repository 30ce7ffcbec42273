"""Runs e2c on its own pseudo-terminal, and sends it input."""
import fcntl
import os
import select
import struct
import subprocess
import termios

from harness import wait_until


class Terminal:
    def __init__(self, lab, *args):
        self.fd, far_end = os.openpty()
        self.resize(24, 80)
        self.text = ""
        self.answered = 0
        self.process = subprocess.Popen(["setsid", "--ctty", *lab.command(*args)],
                                        cwd=lab.directory, env={**lab.env, "TERM": "xterm"},
                                        stdin=far_end, stdout=far_end, stderr=far_end)
        self.far_end = far_end

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.fd], [], [], 0)[0]:
            self.text += os.read(self.fd, 65536).decode(errors="replace")
        return self.text

    def answer(self, question, typed=""):
        """Waits for `question` to appear after the previous one, then sends `typed`."""
        try:
            wait_until(lambda: question in self.read()[self.answered:], repr(question))
        except AssertionError as error:
            raise AssertionError(f"{error}; the terminal shows:\n{self.text}") from None
        self.answered = self.text.index(question, self.answered) + len(question)
        os.write(self.fd, typed.encode())

    def finish(self):
        """Returns the exit status, after checking that the terminal's settings were restored."""
        wait_until(lambda: self.read() is not None and self.process.poll() is not None, "the end")
        self.read()
        modes = termios.ECHO | termios.ICANON | termios.ISIG
        assert termios.tcgetattr(self.fd)[3] & modes == modes
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        os.close(self.far_end)
