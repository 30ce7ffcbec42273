"""Traces against an independent log, and their replays, under real Open MPI and MPICH."""
import re
import signal
import subprocess

import pytest

from harness import RELEASE, ROOT, requires_programs, wait_until
from tracelab import (MPI_ENVIRONMENT, MPIS, create_logger_prefix, create_mpirun_command,
                      get_program_path)

pytestmark = [requires_programs("mpirun.openmpi", "mpirun.mpich"), pytest.mark.skipif(
    not all(get_program_path(mpi, "logger.so").exists() for mpi in MPIS),
    reason="make traced-programs needs both MPIs' compilers")]

OTHER = dict(zip(MPIS, reversed(MPIS)))


@pytest.fixture(autouse=True)
def environment(lab):
    lab.env.update(MPI_ENVIRONMENT, TMPDIR=str(lab.directory))
    lab.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"  # a replay is recorded too


def run_command(lab, command, status=0):
    completed = subprocess.run(command, env=lab.env, cwd=lab.directory, timeout=120, text=True,
                               stdin=subprocess.DEVNULL, capture_output=True)
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed


def record_trace(lab, file, command):
    return lab.run("trace", "record", "-o", file, "--", *command)


def create_replay_command(lab, mpi, ranks, *words):
    return create_mpirun_command(mpi, ranks, lab.program, "trace", "replay", *words)


def expand_trace(lab, file, ranks):
    return [run_command(lab, [RELEASE, "trace", "show", file, "--rank", str(rank), "--flat"])
            .stdout.splitlines() for rank in range(ranks)]


def parse_seconds(completed):
    return [float(each) for each in re.findall(r"([\d.]+) s\b", completed.stdout)]


def list_recordable_calls(lab):
    (lab.directory / "names.c").write_text(
        '#include "e2c/trace/calls.h"\n#define NAME(id, name, ...) @name\nTRACE_CALLS(NAME)\n')
    table = run_command(lab, ["cpp", "-P", f"-I{ROOT}/include", "names.c"]).stdout
    return {f"MPI_{name}" for name in re.findall(r"@(\w+)", table)}


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize("name, ranks, arguments", [
    ("stencil2d", {"openmpi": 9, "mpich": 4}, ["25"]),
    ("stencil3d", {"openmpi": 12, "mpich": 4}, []),
    ("irregular", {"openmpi": 5, "mpich": 3}, ["40"]),
    ("sort", {"openmpi": 3, "mpich": 3}, []),
    ("wave", {"openmpi": 4, "mpich": 3}, []),
    ("families", {"openmpi": 4, "mpich": 4}, ["data"]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_trace_equals_the_log_and_the_trace_of_its_replay(lab, mpi, name, ranks, arguments):
    """The replay runs on the other MPI, unless that would make many MPICH ranks busy-wait."""
    ranks, command = ranks[mpi], [get_program_path(mpi, name), *arguments]
    plain = run_command(lab, create_mpirun_command(mpi, ranks, *command))
    (lab.directory / "data").unlink(missing_ok=True)
    recorded = record_trace(lab, "first", create_mpirun_command(
        mpi, ranks, *create_logger_prefix(mpi, lab.directory / "log"), *command))
    assert recorded.stdout == plain.stdout != ""
    log = [(lab.directory / "log" / str(rank)).read_text().splitlines() for rank in range(ranks)]
    assert min(map(len, log)) > 10
    if (mpi, name) == ("openmpi", "families"):  # so no call is left out
        assert {line.split()[0] for line in log[0]} == list_recordable_calls(lab)
    assert expand_trace(lab, "first", ranks) == log

    (lab.directory / "data").write_text("the program's own")
    replayed = record_trace(lab, "second", create_replay_command(lab, OTHER[mpi] if ranks <= 5
                                                                 else mpi, ranks, "first"))
    assert expand_trace(lab, "second", ranks) == log
    assert f"replayed {sum(map(len, log))} calls of {name} on {ranks} ranks" in replayed.stdout
    assert (lab.directory / "data").read_text() == "the program's own"
    assert not list(lab.directory.glob("e2c-replay-*"))
    assert re.findall("warning: (.*)", replayed.stderr) == (
        ["calls made but not recorded: 4 MPI_Neighbor_allgather"] if name == "families" else [])


def test_wildcards_do_not_hang_without_compute_time_or_a_recorder(lab):
    record_trace(lab, "trace",
                 create_mpirun_command("openmpi", 4, get_program_path("openmpi", "irregular"), 100))
    for mpi in MPIS:
        assert "on 4 ranks" in run_command(lab, create_replay_command(lab, mpi, 4, "trace",
                                                                      "--compute", "none")).stdout


def test_a_send_that_is_no_longer_buffered_does_not_hang(lab):
    buffering = ["--mca", "btl", "self,tcp", get_program_path("openmpi", "eager")]
    assert "5 sends finished early" in record_trace(
        lab, "trace", create_mpirun_command("openmpi", 2, *buffering)).stdout
    assert "warning: 5 sends stalled" in run_command(
        lab, create_replay_command(lab, "openmpi", 2, "trace")).stderr


def test_compute_time_is_kept_scaled_or_dropped_and_slept(lab):
    """One rank, so that nearly all of the recorded time is compute time."""
    record_trace(lab, "trace",
                 create_mpirun_command("mpich", 1, get_program_path("mpich", "stencil2d"), 40,
                                       1200))

    def fraction(*flags):
        completed = run_command(lab,
                                create_mpirun_command("mpich", 1, "time", "-f", "cpu=%U+%S",
                                                      RELEASE, "trace", "replay", "trace", *flags))
        elapsed, recorded = parse_seconds(completed)
        cpu = sum(map(float, re.search(r"cpu=(.*)\+(.*)", completed.stderr).groups()))
        return elapsed / recorded, cpu / elapsed

    assert fraction()[0] > 0.8
    assert fraction("--compute", "none")[0] < 0.5
    slowed, busy = fraction("--compute", "6")
    assert slowed > 6 * 0.8 and busy < 0.5


COUNTER = """
#include <stdio.h>
static long polls;
int PMPI_Iprobe() { polls++; return 0; }
int MPI_Iprobe() { return PMPI_Iprobe(); }
__attribute__((destructor)) static void tell(void) { printf("%ld polls\\n", polls); }
"""


def test_failed_polls_are_all_issued_but_few_are_waited_for_again(lab):
    """The counter replaces the MPI library's functions, beneath the replayer's."""
    record_trace(lab, "trace",
                 create_mpirun_command("mpich", 1, get_program_path("mpich", "awkward"), "polls",
                                       10000))
    (lab.directory / "counter.c").write_text(COUNTER)
    run_command(lab, ["cc", "-shared", "-fPIC", "-o", "counter.so", "counter.c"])
    output = run_command(lab, create_mpirun_command("mpich", 1, "env", "LD_PRELOAD=./counter.so",
                                                    RELEASE, "trace",
                                                    "replay", "trace", "--compute", "none")).stdout
    assert "replayed 10002 calls" in output and output.endswith("\n10 polls\n")


def test_a_trace_that_lacks_a_receive_is_rejected_or_warned_of(lab):
    record_trace(lab, "trace",
                 create_mpirun_command("mpich", 2, get_program_path("mpich", "awkward"), "lose"))
    assert "sends (1) and receives (0) do not pair up, since MPI_Recv (failed) is not recorded" in (
        run_command(lab, create_replay_command(lab, "mpich", 2, "trace"), status=2).stderr)
    record_trace(lab, "trace",
                 create_mpirun_command("mpich", 2, get_program_path("mpich", "awkward"), "lose", 1))
    assert "no finished receive for 1 of" in run_command(
        lab, create_replay_command(lab, "mpich", 2, "trace")).stderr


@pytest.mark.parametrize("mpi", MPIS)
def test_a_replay_that_cannot_start_reports_why_once(lab, mpi):
    whole = (ROOT / "tests/samples/trace-1.e2ct").read_bytes()
    (lab.directory / "trace").write_bytes(whole)
    (lab.directory / "short").write_bytes(whole[:-20])
    (lab.directory / "changed").write_bytes(whole[:99] + bytes([whole[99] ^ 1]) + whole[100:])
    (lab.directory / "newer").write_bytes(whole[:8] + b"\2" + whole[9:])
    cases = [
        (2, ["trace"], "trace was recorded on 4 ranks, but this job has 2"),
        (2, ["short"], "short: .*(truncated|cut short)"),
        (2, ["changed"], "changed: .*(corrupt|damaged)"),
        (2, ["absent"], "absent.*No such file"),
        (2, [], "needs one FILE"),
        (2, ["trace", "--compute", "-1"], "--compute is recorded, none or a factor"),
        (2, ["newer"], "newer: .*format version 2"),
    ]
    for ranks, words, message in cases if mpi == "mpich" else cases[:2]:
        completed = run_command(lab, create_replay_command(lab, mpi, ranks, *words), status=2)
        errors = re.findall("e2c: error: (.*)", completed.stderr)
        assert len(errors) == 1 and re.search(message, errors[0]), completed.stderr
        assert "replayed" not in completed.stdout
    assert "start it with mpirun -n 4" in lab.run("trace", "replay", "trace", "--mpi", mpi,
                                                  status=2).stderr


def test_a_trace_that_needs_an_unrecorded_communicator_is_rejected_before_it_starts(lab):
    record_trace(lab, "trace",
                 create_mpirun_command("openmpi", 2, get_program_path("openmpi", "connected")))
    output = run_command(lab, create_replay_command(lab, "mpich", 2, "trace"), status=2).stderr
    assert re.findall("error: (.*)", output) == [
        "trace: rank 0 cannot make its call 3, MPI_Barrier: it uses a handle that was created by a "
        "call that is not recorded"]


def test_scratch_files_need_a_directory_and_go_when_the_replay_is_interrupted(lab):
    record_trace(lab, "trace",
                 create_mpirun_command("openmpi", 4, get_program_path("openmpi", "families"),
                                       "data"))
    scratch = lab.directory / "scratch"
    command = create_replay_command(lab, "mpich", 4, "trace", "--scratch", scratch, "--compute",
                                    "1e9")
    assert run_command(lab, command,
                       status=2).stderr.count("error: cannot make a scratch directory in") == 1
    scratch.mkdir()
    job = subprocess.Popen(command, env=lab.env, cwd=lab.directory, stdin=subprocess.DEVNULL,
                           stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    lab.started.append(job)
    assert "not recorded" in job.stderr.readline()  # said when all ranks are ready
    assert len(list(scratch.iterdir())) == 1
    job.send_signal(signal.SIGTERM)
    wait_until(lambda: not list(scratch.iterdir()), "the scratch directory to go")
