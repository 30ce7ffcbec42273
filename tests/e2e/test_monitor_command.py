"""`e2c monitor` on one machine: its measurements, and its transparency to the command."""
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness import RELEASE, ROOT, requires_programs, wait_until
from monitorlab import (MB, MonitoringData, MonitoredCommand, create_cpu_load,
                        create_python_command, create_memory_load)
from terminal import Terminal


def run_monitor(lab, *command, flags=(), **options):
    completed = lab.run("monitor", "-o", "out", *flags, "--", *command, **options)
    return completed, MonitoringData(lab.directory / "out")


def read_process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]
    except OSError:
        return "Z"


def parse_gnu_time(text):
    def field(name):
        return re.search(rf"{re.escape(name)}.*: (.*)", text).group(1)
    minutes, seconds = field("Elapsed").split(":")
    return {"cpu_s": float(field("User time")) + float(field("System time")),
            "elapsed_s": 60 * int(minutes) + float(seconds),
            "peak_rss_bytes": 1024 * int(field("Maximum resident"))}


@requires_programs("/usr/bin/time")
def test_known_loads_agree_with_gnu_time(lab):
    load = create_memory_load(500 * MB) + create_cpu_load(1.5) + "time.sleep(0.25)"
    completed, run = run_monitor(lab, "/usr/bin/time", "-v", *create_python_command(load),
                                 flags=["--period", "0.1"])
    for key, measurement in parse_gnu_time(completed.stderr).items():
        assert run.summary[key] == pytest.approx(measurement, rel=0.05), key
    assert run.summary["peak_rss_bytes"] == pytest.approx(500 * MB, rel=0.05)
    # The samples say so too, and not only the kernel's account at the end.
    assert max(run.values("process.rss")) == pytest.approx(500 * MB, rel=0.05)
    assert run.integral("process.cpu") / 100 == pytest.approx(run.summary["cpu_s"], rel=0.05)
    cores = next(iter(run.index["nodes"].values()))["cores"]
    assert run.integral("cpu.busy") / 100 * cores > 0.9 * run.summary["cpu_s"]
    assert re.search(r"exit status 0 after .*\n  CPU +\d\.\d\d s .*\n  peak memory 4\d\d MiB",
                     completed.stderr)
    assert (run.directory / "report.html").exists()


@requires_programs("unshare", "ip")
def test_bytes_sent_are_counted(lab):
    lab.prefix = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c",
                  'ip link set lo up && exec "$@"', "sh"]
    _, run = run_monitor(lab, *create_python_command(f"""
import socket, threading, time
server = socket.create_server(("127.0.0.1", 0))
sender = socket.create_connection(server.getsockname())
threading.Thread(target=lambda: (sender.sendall(bytes({100 * MB})), sender.close())).start()
receiver = server.accept()[0]
while receiver.recv(1 << 20): pass
time.sleep(0.25)"""), flags=["--period", "0.1"])
    assert run.integral("network.sent", "lo") == pytest.approx(100 * MB, rel=0.05)
    totals, = run.summary["nodes"].values()
    assert totals["loopback_bytes"] == pytest.approx(100 * MB, rel=0.05)


def test_short_lived_children_and_orphans_count_once(lab):
    short, long = (shlex.join(create_python_command(create_cpu_load(seconds)))
                   for seconds in (0.03, 0.35))
    script = f"for i in 1 2 3 4 5 6 7 8; do {short}; done; {long}; ({long} &) | cat; sleep 0.25"
    _, run = run_monitor(lab, "sh", "-c", script, flags=["--period", "0.1"])
    assert 0.94 <= run.summary["cpu_s"] < 1.3
    assert run.integral("process.cpu") / 100 == pytest.approx(run.summary["cpu_s"], abs=0.06)


def test_a_peak_between_samples_is_not_missed(lab):
    _, run = run_monitor(lab, "sh", "-c",
                         shlex.join(create_python_command(create_memory_load(200 * MB))),
                         flags=["--period", "60"])
    assert max(run.values("process.rss")) < 20 * MB
    assert run.summary["peak_rss_bytes"] == pytest.approx(205 * MB, rel=0.05)


def test_memory_is_summed_over_the_tree_alone(lab):
    hold = "import mmap, os, sys\nchild = os.fork()\n" + create_memory_load(60 * MB) + f"""
shared = mmap.mmap(-1, {60 * MB}); shared.write(block)
os.write(1, b"ready\\n"); sys.stdin.read(); child and os.wait()"""
    with MonitoredCommand(lab, command=create_python_command(hold)) as run:
        assert [run.process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
        other = lab.run("monitor", "-o", "other", "--", "true")
        run.wait_for_samples()
    assert max(run.values("process.count")) == 2
    assert run.summary["peak_rss_bytes"] == pytest.approx(255 * MB, rel=0.05)
    assert run.summary["peak_shared_bytes"] == pytest.approx(120 * MB, rel=0.05)
    assert run.summary["peak_virtual_bytes"] > run.summary["peak_rss_bytes"]
    assert MonitoringData(lab.directory / "other").summary["peak_rss_bytes"] < 50 * MB, other.stderr


def test_the_command_inherits_what_e2c_did(lab):
    (lab.directory / ".e2c_env").write_text("E2C_SOMETHING=1\n")
    probe = ("env; grep -E '^(Sig[BI]|Umask|NSpgid|NSsid)' /proc/self/status; ulimit -n; "
             "ls /proc/$$/fd; pwd; printf '[%s]' \"$@\"")
    setting = "trap '' PIPE HUP; ulimit -Sn 99; umask 027; exec \"$@\" 7</dev/null <&-"
    command = ["sh", "-c", probe, "sh", "-h", "--", "", "a b", "--help"]
    lab.prefix = ["sh", "-c", setting, "sh"]
    bare = subprocess.run([*lab.prefix, *command], env=lab.env, cwd=lab.directory, text=True,
                          capture_output=True)
    assert run_monitor(lab, *command)[0].stdout == bare.stdout != ""


def test_streams_pass_and_close_with_the_command(lab):
    process = lab.start("monitor", "--", "sh", "-c", "head -n 1; echo no >&2; exec >&-; cat >&2",
                        stdin=subprocess.PIPE)
    process.stdin.write("one\n")
    process.stdin.flush()
    assert process.stdout.read() == "one\n" and process.poll() is None
    assert process.communicate("two\n")[1].startswith("no\ntwo\ne2c monitor: exit status 0")
    process.stdin = None


@pytest.mark.parametrize("command, status, verdict, output", [
    (["sh", "-c", "exit 42"], 42, "failed", "exit status 42"),
    (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1, "killed", "ended by signal 10"),
    (["no-such-program"], 127, "failed", "command not found"),
    (["/etc/passwd"], 126, "failed", "Permission denied"),
])
def test_it_ends_as_the_command_did(lab, command, status, verdict, output):
    completed, run = run_monitor(lab, *command, status=status)
    assert output in completed.stderr and completed.stdout == ""
    assert run.summary["status"] == verdict
    assert run.summary["exit_status"] == (status if status > 0 else 128 - status)


COUNT_SIGNALS = """
import signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (got := signal.sigwait(wanted)) != signal.SIGTERM:
    print(int(got), flush=True)
while got := signal.sigtimedwait(wanted, 0.2):
    print(got.si_signo)
"""


def test_each_signal_arrives_once(lab):
    process = lab.start("monitor", "--", *create_python_command(COUNT_SIGNALS),
                        start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    # Real-time signals queue, so a second copy could not hide behind the first.
    for send, number in ((os.kill, signal.SIGINT), (os.killpg, signal.SIGRTMIN),
                         (os.kill, signal.SIGRTMIN), (os.killpg, signal.SIGUSR1)):
        send(process.pid, number)
        assert process.stdout.readline() == f"{int(number)}\n"
    process.terminate()
    assert process.communicate()[0] == "" and process.returncode == 0


def test_job_control_on_a_terminal(lab):
    e2c = lab.program
    lab.program, lab.env["PS1"] = "bash", "prompt> "
    with Terminal(lab, "--norc", "-i") as terminal:
        terminal.answer("prompt> ", f"{e2c} monitor -o out -- sh -c "
                        "'test -t 0 -a -t 1 && echo on a\\ tty; read a; echo got $a; exec cat'\n")
        terminal.answer("on a tty", "\x1a")
        terminal.answer("Stopped")
        terminal.answer("prompt> ", "fg\n")
        terminal.answer("exec cat", "this\n")
        terminal.answer("got this", "\x03")
        terminal.answer("ended by signal 2")
        terminal.answer("prompt> ", "exit\n")
        assert terminal.finish() == 130


def test_a_command_that_is_stopped_and_continued_by_another(lab):
    process = lab.start("monitor", "--", "sh", "-c", "echo $$; kill -STOP $$; exit 7")
    command = int(process.stdout.readline())
    wait_until(lambda: read_process_state(process.pid) == "T", "e2c to stop too")
    os.kill(command, signal.SIGCONT)
    assert process.wait(timeout=30) == 7


def find_collector_pid(process):
    listing = subprocess.check_output(["ps", "-o", "pid=,comm=", "--ppid", str(process.pid)])
    return int(re.search(rb"(\d+) e2c-collector", listing).group(1))


def test_sigkill_reaches_the_command_and_the_directory_is_completed(lab):
    run = MonitoredCommand(lab, command=["sh", "-c", "echo $$; exec sleep 60"]).__enter__()
    command = int(run.process.stdout.readline())
    run.process.kill()
    wait_until(lambda: read_process_state(command) == "Z", "the command to die")
    wait_until((run.directory / "report.html").exists, "the report")
    assert run.summary["status"] == "killed"
    wait_until((run.directory / "report.html").exists, "the report")
    assert "<h2>Killed</h2>" in (run.directory / "report.html").read_text()


def test_the_command_runs_though_monitoring_dies_as_it_starts(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        process = lab.start("monitor", "-o", "out", "--hosts",
                            f"127.0.0.1:{silent.getsockname()[1]}", "echo", "ran")
        with silent.accept()[0]:
            os.kill(find_collector_pid(process), signal.SIGKILL)
        stdout, stderr = process.communicate(timeout=30)
    assert stdout == "ran\n" and "monitoring ended early" in stderr


def test_memory_is_seen_whatever_the_name_and_after_the_first_thread_has_ended(lab):
    code = f"""import ctypes, os, threading
libc = ctypes.CDLL(None)
libc.prctl(15, b"e2c-bench")
{create_memory_load(50 * MB)}threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
print(flush=True)
libc.pthread_exit(None)"""
    with MonitoredCommand(lab, command=create_python_command(code)) as run:
        run.process.stdout.readline()
        run.wait_for_samples(3)
        assert run.values("process.rss")[-1] > 50 * MB


def test_starting_a_program_does_not_double_the_memory(lab):
    os.mkfifo(lab.directory / "gate")  # holds the child between vfork and exec
    code = f"""import os
{create_memory_load(50 * MB)}print(flush=True)
os.posix_spawn("/bin/true", ["t"], {{}}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "gate", 0, 0)])"""
    with MonitoredCommand(lab, command=create_python_command(code)) as run:
        run.process.stdout.readline()
        run.wait_for_samples(4)
        (lab.directory / "gate").write_text("")
    assert 50 * MB < run.summary["peak_rss_bytes"] < 75 * MB


def test_remoras_mpi_modules_lead_to_traces(lab):
    lab.env["REMORA_MODULES"] = "ompi_mpip"
    assert "e2c trace show --summary" in lab.run("monitor", "true", status=2).stderr


def test_a_crash_of_the_monitoring_spares_the_command_and_the_samples(lab):
    with MonitoredCommand(lab) as run:
        run.wait_for_samples()
        os.kill(find_collector_pid(run.process), signal.SIGKILL)
    assert "monitoring ended early" in run.stderr
    assert run.summary["status"] == "running" and len(run.times()) >= 3
    lab.run("report", run.directory)
    assert "CPU" in (run.directory / "report.html").read_text()


@pytest.mark.parametrize("words, variables, output", [
    (["--period", "0.01"], {}, "--period: period '0.01' is outside the range 0.1 s"),
    ([], {"REMORA_PERIOD": "soon"}, "REMORA_PERIOD: 'soon' is not a period"),
    (["--modules", "cpu,memroy"], {}, "did you mean 'memory'?"),
    ([], {"REMORA_MODULES": "cpu,-gpu"}, "not both"),
    ([], {"REMORA_MODE": "FAST"}, "FULL, BASIC or MONITOR"),
    (["--hosts", "n[3-1]"], {}, "has a range that is not like"),
    (["-o", "/dev/null/out"], {}, "/dev/null"),
    (["--for", "1"], {}, "only one of"),
])
def test_bad_settings_run_nothing(lab, words, variables, output):
    lab.env.update(variables)
    assert output in lab.run("monitor", *words, "--", "touch", "ran", status=2).stderr
    assert sorted(os.listdir(lab.directory)) == ["artifacts", "home", "scenario"]


def test_earlier_results_are_never_overwritten(lab):
    _, run = run_monitor(lab, "true")
    before = run.summary
    assert "holds results already" in run_monitor(lab, "false", status=2)[0].stderr
    assert run.summary == before
    for process in [lab.start("monitor", "--", "true") for _ in range(3)]:
        assert process.wait() == 0
    assert len(list(lab.directory.glob("monitor-*/summary.json"))) == 3


@pytest.mark.parametrize("variables, modules", [
    ({"REMORA_MODE": "BASIC"}, "cpu process memory"),
    ({"REMORA_MODE": "BASIC", "REMORA_CUDA": "1"}, "cpu process memory gpu"),
    ({"REMORA_MODULES": "eth,ib,gpu,impi", "REMORA_CUDA": "0"}, "network infiniband"),
    ({"REMORA_MODULES": "-numa -lustre -memory -power -disk"},
     "cpu network infiniband temperature gpu"),
])
def test_remoras_variables_choose_modules(lab, variables, modules):
    lab.env.update(variables)
    _, run = run_monitor(lab, "true")
    assert run.index["modules"] == modules.split()
    assert {row["metric"] for row in run.rows()} <= set(run.index["metrics"])


def test_it_acts_as_remora(lab):
    (lab.home / "remora").symlink_to(lab.program)
    lab.program = lab.home / "remora"
    assert "--modules" in lab.run("-h").stdout
    assert lab.run("echo", "-h", "--version").stdout == "-h --version\n"
    directory, = lab.directory.glob("remora_[0-9]*")
    assert MonitoringData(directory).summary["period_s"] == 10
    assert (directory / "report.html").exists()

    lab.env.update(SLURM_JOB_ID="77", SLURM_JOB_NODELIST="here", SLURMD_NODENAME="here",
                   REMORA_PERIOD="0.5", REMORA_PLOT_RESULTS="0", REMORA_VERBOSE="1")
    assert "here: sampling every 0.5 s" in lab.run("sh", "-c", "exit 5", status=5).stderr
    assert sorted(os.listdir(lab.directory / "remora_77")) == ["monitoring-data", "summary.json"]


def test_watching_without_a_command(lab):
    lab.env["TMPDIR"] = str(lab.home)
    displayed = lab.run("monitor", "--snapshot", "--period", "0.1").stdout
    assert re.search(r"cpu\.busy +\d+\.\d percent", displayed)
    assert re.search(r"memory\.used +[\d.]+ [MG]iB", displayed)
    assert not os.listdir(lab.home) and not list(lab.directory.glob("monitor-*"))
    assert "watched for" in lab.run("monitor", "--for", "0.3", "--period", "0.1", "-o", "a").stderr
    assert MonitoringData(lab.directory / "a").values("cpu.busy")


def test_the_release_build_reports_a_small_command_as_small(lab):
    lab.program = RELEASE
    assert run_monitor(lab, "true")[1].summary["peak_rss_bytes"] < 5 * MB


def test_a_directory_of_format_1_still_opens(lab):
    directory = shutil.copytree(ROOT / "tests/samples/monitor-1", lab.directory / "old")
    lab.run("report", directory)
    page = (directory / "report.html").read_text()
    assert "timeout 0.5 yes" in page and "CPU" in page


def test_it_needs_neither_the_dashes_nor_a_usable_tmpdir(lab):
    lab.env["TMPDIR"] = "/proc/none"
    completed = lab.run("monitor", "-o", "out", "echo", "--period", "-h")
    assert completed.stdout == "--period -h\n" and "warning" not in completed.stderr
    assert MonitoringData(lab.directory / "out").rows()


def test_a_snapshot_needs_no_usable_tmpdir(lab):
    lab.env["TMPDIR"] = str(lab.directory / "only-on-the-login-node")
    assert "cpu.busy" in lab.run("monitor", "--snapshot", "--period", "0.1").stdout


def test_a_snapshot_that_ends_late_is_still_one_sample(lab):
    """A second one just before the end would leave the last too short to have rates."""
    process = lab.start("monitor", "--snapshot", "--period", "0.5", "-o", "out")
    wait_until(lambda: any("memory" in path.read_text()
                           for path in lab.directory.glob("out/*/*.csv")), "the first sample")
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0
    assert len(MonitoringData(lab.directory / "out").values("cpu.busy")) == 1
