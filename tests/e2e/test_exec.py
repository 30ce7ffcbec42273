"""`e2c exec` and `e2c ssh`, on local nodes."""
import concurrent.futures
import os
import signal
import socket
import subprocess

import pytest

from harness import create_layers, wait_until
from terminal import Terminal


@pytest.fixture
def live(lab):
    lab.write(create_layers(edge=2, cloud=1), workflow=[])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    return lab


def run_exec(lab, selector, *command, **options):
    return lab.run("exec", lab.scenario, selector, "--", *command, **options)


def test_one_node_passes_everything_through(live):
    content = os.urandom(3 << 20)
    completed = subprocess.run(
        live.command("exec", live.scenario, "node1", "--", "sh", "-c",
                     r"cat; printf 'a\033\377' >&2; exit 42"),
        input=content, capture_output=True, env=live.env, timeout=60)
    assert (completed.returncode, completed.stderr) == (42, b"a\033\377")
    assert completed.stdout == content

    assert run_exec(live, "cloud.*", "echo", "$X", "a  b", "--user").stdout == "$X a  b --user\n"
    assert run_exec(live, "cloud.*", "hostname | tr a-z A-Z").stdout == "NODE2\n"
    assert "no-such-program" in run_exec(live, "node0", "no-such-program", status=127).stderr
    run_exec(live, "node0", "/etc/passwd", status=126)
    run_exec(live, "node0", "kill -9 $$", status=137)


def test_several_nodes_are_labelled(live):
    completed = run_exec(live, "edge.*",
                         r"hostname; printf 'no end\033' >&2; [ $(hostname) = node0 ]", status=1)
    assert sorted(completed.stdout.splitlines()) == ["node0: node0", "node1: node1"]
    assert "node1: no end\\x1b\n" in completed.stderr and "node1: exit status 1" in completed.stderr
    assert "node0: exit" not in completed.stderr


def test_errors_run_nothing(live):
    assert "edge" in run_exec(live, "egde.*", "true", status=2).stderr
    assert "after --" in live.run("exec", live.scenario, "node0", status=2).stderr
    assert "not a port" in live.run("ssh", live.scenario, "-f", "-l", "0", status=2).stderr
    assert "no node was chosen" in live.run("ssh", live.scenario, status=2).stderr
    live.run("destroy", live.scenario)
    run_exec(live, "node0", "true", status=2)


def test_ctrl_c_or_a_closed_pipe_ends_the_command(live):
    process = live.start("exec", live.scenario, "node0", "--", "echo started; sleep 600; :")
    assert process.stdout.readline() == "started\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130

    process = live.start("exec", live.scenario, "node0", "--", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(30) == 141
    process.stdout = None
    wait_until(lambda: run_exec(live, "node0", "pgrep", "sleep|yes", status=None).returncode == 1,
               "both to end")


def test_a_shell_by_choice_with_a_terminal(live):
    with Terminal(live, "ssh", live.scenario) as terminal:
        terminal.answer("Which layer?", "edge\n")
        terminal.answer("edge.default.1.2")
        terminal.answer("Which node?", "7\n")
        terminal.answer("Which node?", "2\n")
        terminal.answer("#", "echo $(hostname) $TERM $(stty size)\n")
        terminal.answer("node1 xterm 24 80")
        terminal.resize(30, 100)
        terminal.answer("", "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.05; done; "
                            "sh -c 'echo $((6 * 7))x; exec sleep 600'\n")
        terminal.answer("42x", "\x03")
        terminal.answer("#", "exit 5\n")
        assert terminal.finish() == 5


def test_a_shell_without_a_terminal_reads_its_input(live):
    assert live.run("ssh", live.scenario, input="cloud\nhostname\n").stdout.endswith("node2\n")


ECHO_SERVER = """
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(self.request.makefile("rb").read()[::-1])
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo)
print("ready", flush=True)
server.serve_forever()
"""


def test_a_forwarded_port(live):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = ["ssh", live.scenario, "node2", "-f", "-l", port, "--remote_port", 7000]
        assert "cannot listen" in live.run(*command, status=2).stderr
    process = live.start(*command)
    assert "forwarded to port 7000 of node2" in process.stderr.readline()

    def ask(content):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
            client.sendall(content)
            client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()

    assert ask(b"") == b"" and "nothing listens on port 7000" in process.stderr.readline()
    server = live.start("exec", live.scenario, "node2", "--", "/usr/bin/python3", "-c", ECHO_SERVER)
    assert server.stdout.readline() == "ready\n"
    contents = [os.urandom(size) for size in (1, 1000, 2 << 20, 3 << 20)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(ask, contents)) == [content[::-1] for content in contents]
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
