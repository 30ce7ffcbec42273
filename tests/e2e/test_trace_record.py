"""Recording under real Open MPI and MPICH, and showing. test_trace_replay.py checks each call."""
import os
import re
import shutil
import signal
import subprocess

import pytest

from harness import RELEASE, ROOT, requires_programs, requires_root, wait_until
from sshlab import PROGRAMS, SshLab
from tracelab import MPI_ENVIRONMENT, MPIS, create_mpirun_command, get_program_path

SAMPLE = ROOT / "tests/samples/trace-1.e2ct"

needs_mpi = pytest.mark.skipif(not all(get_program_path(mpi, "awkward").exists() for mpi in MPIS),
                               reason="make traced-programs needs both MPIs' compilers")
both_mpis = pytest.mark.parametrize("mpi", [pytest.param(mpi, marks=needs_mpi) for mpi in MPIS])


@pytest.fixture(autouse=True)
def environment(lab):
    lab.env.update(MPI_ENVIRONMENT, TMPDIR=str(lab.directory))


def get_library_path(mpi):
    return ROOT / f"build/libe2c-trace-{mpi}.so"


def create_awkward_command(mpi, ranks, *words):
    return create_mpirun_command(mpi, ranks, get_program_path(mpi, "awkward"), *words)


def run_command(lab, *command):
    return subprocess.run(command, env=lab.env, cwd=lab.directory, timeout=120, text=True,
                          check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout


def record_trace(lab, command, *flags, status=0):
    completed = lab.run("trace", "record", "-o", "t", *flags, "--", *command, status=status)
    assert not list(lab.directory.glob(".e2c-trace*"))
    return completed


def show_trace(lab, *flags, file="t"):
    return lab.run("trace", "show", file, *flags).stdout


def list_calls(lab, rank=0, file="t"):
    return show_trace(lab, "--rank", rank, "--flat", file=file).splitlines()


FORTRAN = """
program bindings
  {use}
  implicit none
  {include}
  {request} :: requests(2)
  integer :: error, step, sent(3), received(3), counts(1)
  call MPI_Init(error)
  do step = 1, 4
    sent = step
    call MPI_Irecv(received, 3, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &
                   requests(1), error)
    call MPI_Isend(sent, 3, MPI_INTEGER, 0, step, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_INTEGER, counts, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call MPI_Barrier(MPI_COMM_SELF, error)
  print *, sum(received)
  call MPI_Finalize(error)
end program
"""


@requires_programs("gfortran")
@both_mpis
@pytest.mark.parametrize("use, include, handle", [
    ("", "include 'mpif.h'", "integer"),
    ("use mpi", "", "integer"),
    ("use mpi_f08", "", "type(MPI_Request)"),
], ids=["mpif.h", "mpi", "mpi_f08"])
def test_each_fortran_binding_is_recorded_once_from_its_own_lines(lab, mpi, use, include, handle):
    (lab.directory / "f.f90").write_text(FORTRAN.format(use=use, include=include, request=handle))
    run_command(lab, f"mpif90.{mpi}", "-o", "bindings", "f.f90")
    assert record_trace(lab, create_mpirun_command(mpi, 1, "./bindings")).stdout.split() == ["12"]
    loop = [line for step in range(1, 5) for line in (
        f"MPI_Irecv comm=0 peer=any tag=any count=3 size=4 source=0 matched_tag={step} request=0",
        f"MPI_Isend comm=0 peer=0 tag={step} count=3 size=4 request=1",
        "MPI_Waitall requests=[0,1]")]
    assert list_calls(lab) == [
        "MPI_Init", *loop, "MPI_Barrier comm=0",
        "MPI_Allgather comm=0 count=- size=- recv_count=1 recv_size=4", "MPI_Barrier comm=1",
        "MPI_Finalize"]
    assert len(set(re.findall(r"# bindings\+0x\w+", show_trace(lab)))) == 8


@both_mpis
def test_what_is_not_recorded_is_counted_and_reported(lab, mpi):
    completed = record_trace(lab, create_awkward_command(mpi, 2, "omit"))
    assert completed.stdout == "1 1 2\n"
    expected = {"6 MPI_Neighbor_allgather", "2 MPI_Send (failed)", "2 MPI_Win_allocate",
                "4 MPI_Win_fence", "2 MPI_Put", "2 MPI_Win_free", "2 MPI_Barrier (in a callback)"}
    expected |= {"2 MPI_Bcast_c"} if mpi == "mpich" else set()
    for output in (completed.stderr, lab.run("trace", "show", "t", "--summary").stderr):
        assert set(re.search(r"not recorded: (.*)", output)[1].split(", ")) == expected
    # From within MPI_Finalize.
    assert list_calls(lab, 1)[-2:] == ["MPI_Barrier comm=0", "MPI_Finalize"]


@both_mpis
def test_requests_that_share_a_handle_keep_their_identity_and_status(lab, mpi):
    command = create_awkward_command(mpi, 1, "share")
    assert record_trace(lab, command).stdout == run_command(lab, *command) != ""
    assert list_calls(lab)[4:7] == [f"MPI_Wait requests=[{number}]" for number in (2, 1, 0)]


@both_mpis
def test_threads_lose_no_call_and_the_trace_reports_that_order_is_loose(lab, mpi):
    assert "several threads called MPI" in record_trace(
        lab, create_awkward_command(mpi, 1, "threads")).stderr
    live, waits = {}, []
    for line in list_calls(lab)[1:-1]:
        fields = dict(word.split("=") for word in line.split()[1:])
        if "request" in fields:
            assert fields["request"] not in live and fields.get("source", "0") == "0"
            live[fields["request"]] = fields["tag"]
        else:
            (tag,) = {live.pop(number) for number in fields["requests"][1:-1].split(",")}
            waits.append(tag)
    assert sorted(waits) == sorted("012" * 200)


@needs_mpi
def test_memory_and_file_stay_small_through_a_million_calls(lab):
    lab.env["OMPI_MCA_mpi_yield_when_idle"] = "0"  # one rank has nobody to yield to
    grown_kilobytes = int(record_trace(lab,
                                       create_awkward_command("openmpi", 1, "long", 200000)).stdout)
    assert grown_kilobytes < 1024
    assert (lab.directory / "t").stat().st_size < 1500
    assert re.search(r"repeat (200000|199999):", show_trace(lab))
    process = lab.start("trace", "show", "t", "--rank", 0, "--flat")
    assert process.stdout.readline() == "MPI_Init\n"
    process.stdout.close()  # as `head` does
    assert (process.wait(30), process.stderr.read()) == (1, "")


@both_mpis
@pytest.mark.parametrize("words, message", [
    (["abort", 7], "rank 0 called MPI_Abort"),
    (["leave"], "rank 0 ended without MPI_Finalize"),
    (["limit"], "cannot save the trace"),
], ids=["abort", "leave", "limit"])
def test_a_run_without_a_whole_trace_reports_why_and_keeps_the_old_file(lab, mpi, words, message):
    shutil.copy(SAMPLE, lab.directory / "t")
    completed = record_trace(lab, create_awkward_command(mpi, 1, *words), status=7
                             if words[0] == "abort" else 1)
    # Hydra may drop what a rank wrote just before it aborted.
    assert message in completed.stderr or (mpi, words[0]) == ("mpich", "abort")
    assert "no trace was written to t; the file there is an older one" in completed.stderr
    assert (lab.directory / "t").read_bytes() == SAMPLE.read_bytes()
    assert not list(lab.directory.glob("*.e2ct*"))


@needs_mpi
def test_a_script_keeps_its_preload_and_status_and_gets_a_trace_for_each_job(lab):
    lab.env["LD_PRELOAD"] = "libm.so.6"
    lab.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    jobs = [" ".join(create_awkward_command("mpich", *words))
            for words in [(2, "exit", 0), (1, "exit", 5)]]
    script = f"echo $LD_PRELOAD; grep -c 'libmpi\\|libucs' /proc/$$/maps; {jobs[0]}; {jobs[1]}"
    completed = record_trace(lab, ["sh", "-c", script], "--mpi", "mpich", status=5)
    assert re.match(r"libm\.so\.6:/.*/libe2c-trace-mpich\.so\n0\n", completed.stdout)
    assert "on 2 ranks" in show_trace(lab) and "on 1 rank " in show_trace(lab, file="t.2")


@both_mpis
def test_the_wrong_library_stops_the_program_before_it_starts(lab, mpi):
    other = MPIS[mpi == MPIS[0]]
    completed = record_trace(lab, [get_program_path(mpi, "awkward")], "--mpi", other, status=1)
    assert f"record with --mpi {mpi}" in completed.stderr


@needs_mpi
def test_a_rank_without_the_library_is_found_at_the_start(lab):
    lab.env["E2C_TRACE_TIMEOUT"] = "0.2"
    path = get_program_path("openmpi", "awkward")
    # It waits in a barrier: Open MPI's mpirun can hang if it kills a rank within MPI_Finalize.
    command = create_mpirun_command("openmpi", 1, path, ":", "-n", 1, "env", "-u", "LD_PRELOAD",
                                    path, "exit")
    assert "LD_PRELOAD must reach every rank" in record_trace(lab, command, status=1).stderr


@both_mpis
def test_mpi_that_python_loads_privately_is_recorded(lab, mpi):
    run_command(lab, f"mpicc.{mpi}", "-w", "-shared", "-fPIC", "-o", "m.so",
                ROOT / "tests/trace/calls.c")
    script = "import ctypes; ctypes.CDLL('./m.so').main(0, None)"
    record_trace(lab, create_mpirun_command(mpi, 1, "/usr/bin/python3", "-c", script))
    assert re.search(r"MPI_Irecv +10000 ", show_trace(lab, "--summary"))


@requires_root
@requires_programs(*PROGRAMS)
@needs_mpi
def test_the_trace_comes_back_from_ssh_hosts_that_share_no_directory(lab):
    """e2c runs on n1, and rank 0 on n2."""
    with SshLab(lab.directory, 2) as ssh:
        here, there = ssh.hosts
        for host in ssh.hosts:
            for mpi in MPIS:
                shutil.copy(get_library_path(mpi), host.path("/tmp"))
                shutil.copy(get_program_path(mpi, "awkward"), host.path(f"/tmp/{mpi}"))
        shutil.copy(RELEASE, here.path("/tmp/e2c"))
        here.run("mkdir /root/.ssh")
        shutil.copy(ssh.key, here.path("/root/.ssh/id_ed25519"))
        shutil.copy(ssh.known_hosts, here.path("/root/.ssh/known_hosts"))
        start = ("cd /tmp; export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
                 "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp UCX_TLS=self,tcp; ./e2c trace record -o")
        both = f"{there.address},{here.address}"
        for mpi, hosts in ("openmpi", f"-H {both}"), ("mpich", f"-iface eth0 -hosts {both}"):
            output = here.run(f"{start} t -- mpirun.{mpi} {hosts} -n 2 /tmp/{mpi} backward 2>&1")
            assert re.fullmatch(rf"Recorded t: {mpi} on 2 ranks .*\n", output)
        output = here.run(f"{start} u -- mpirun.openmpi -H {there.address} -n 1 /tmp/openmpi 2>&1 "
                          "|| echo status $?")
        assert "no trace was written to u" in output and output.endswith("status 1\n")
        retained = re.search(r"will stay on rank 0's node\n.*the trace is in (\S+) on n2",
                             output)[1]
        shutil.copy(there.path(retained), lab.directory / "kept")
    assert list_calls(lab, 0, "kept") == ["MPI_Init", "MPI_Finalize"]


@needs_mpi
def test_bytes_are_all_that_a_collective_sends_also_in_place(lab):
    """Hydra's own option for setting LD_PRELOAD does not disable the recorder either."""
    record_trace(lab, create_mpirun_command("mpich", 3, "-genv", "LD_PRELOAD", "libm.so.6",
                                            get_program_path("mpich", "awkward"), "spread"))
    integers = {name: int(size) // 4 for name, size in
                re.findall(r"MPI_(\w+) +\d+ +([1-9]\d*) ", show_trace(lab, "--summary"))}
    assert integers == {"Alltoall": (2 + 2 + 1) * 5, "Scatter": 3 * 7, "Allgather": 3 * 4,
                        "Reduce_scatter_block": 3 * 3 * 2, "Allgatherv": 10 + 1 + 1,
                        "Alltoallv": 3 * 3 * 3}


@requires_programs("nm")
@both_mpis
def test_the_library_exports_only_mpi_and_misses_no_call_that_moves_data(lab, mpi):
    def exported(path):
        return {line.split()[-1] for line in run_command(lab, "nm", "-D", "--defined-only", path)
                .splitlines()}

    e2c_values = exported(get_library_path(mpi))
    assert not [name for name in e2c_values if not re.match(r"MPIX?_|mpi_", name)]
    real = re.search(r"libmpi(ch)?\.so\S* => (\S+)",
                     run_command(lab, "ldd", get_program_path(mpi, "awkward")))[2]
    moving = (r"MPI_(?!T_|Reduce_local).*(send|recv|probe|wait|cast|gather|scatter|alltoall|reduce"
              r"|scan|barrier|_i?read|_i?write|accumulate|spawn|connect|fence|flush|lock$)")
    peer_values = {name for name in exported(real) if re.match(moving, name, re.IGNORECASE)
                   and name[4:] != name[4:].upper() and not name.startswith("MPI_Type")}
    assert len(peer_values) > 100 and peer_values - e2c_values == set()


@needs_mpi
def test_a_signal_reaches_the_command_and_leaves_nothing(lab):
    process = lab.start("trace", "record", "-o", "t", "--mpi", "mpich", "--",
                        "sh", "-c", "touch started; exec sleep 60")
    wait_until((lab.directory / "started").exists, "the command")
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 128 + signal.SIGTERM
    assert not list(lab.directory.glob(".e2c-trace*"))


@needs_mpi
def test_errors_are_rejected_before_the_command_runs(lab):
    os.mkfifo(lab.directory / "pipe")
    (lab.directory / "data").write_text("precious")
    for flags, message in [
        (["--mpi", "mpich"], "needs -o FILE"),
        (["-o", "t"], "cannot determine which MPI"),
        (["-o", "t", "--mpi", "intel"], "must be openmpi or mpich"),
        (["-o", "nowhere/t", "--mpi", "mpich"], "cannot write the trace in nowhere"),
        (["-o", "pipe", "--mpi", "mpich"], "must be a regular file"),
        (["-o", "data", "--mpi", "mpich"], "data exists and is not a trace"),
        (["-o", "t" * 300, "--mpi", "mpich"], "File name too long"),
    ]:
        assert message in lab.run("trace", "record", *flags, "--", "touch", "ran", status=2).stderr
    assert not (lab.directory / "ran").exists()
    assert (lab.directory / "data").read_text() == "precious"
    assert "cannot run ./absent" in record_trace(lab, ["./absent"], "--mpi", "mpich",
                                                 status=2).stderr


def test_without_its_mpi_parts_e2c_shows_traces_and_reports_what_it_lacks(lab):
    (lab.directory / "bin").mkdir()
    lab.program = shutil.copy(RELEASE, lab.directory / "bin")
    assert "on 4 ranks" in show_trace(lab, file=SAMPLE)
    assert "was built without MPI" in record_trace(lab, ["true"], status=2).stderr
    assert "libe2c-trace-mpich.so is neither in" in record_trace(lab, ["true"], "--mpi", "mpich",
                                                                 status=2).stderr


def test_the_sample_shows_as_loops_calls_totals_and_a_matrix(lab):
    """It is `awkward backward` on 4 ranks."""
    lines = [line.split("  #")[0] for line in show_trace(lab, file=SAMPLE).splitlines()]
    assert lines[0].startswith("awkward on 4 ranks")
    assert lines[2:4] == ["Ranks 0-3:", "  MPI_Init"]
    assert "count=rank+1 size=8 request=0" in lines[5]
    assert lines[6:8] == ["  repeat 3:", "    MPI_Start requests=[0] sources=[-] matched_tags=[-]"]
    assert list_calls(lab, 3, SAMPLE)[1:3] == [
        "MPI_Comm_split comm=0 color=0 key=-3 new_comm=2",
        "MPI_Send_init comm=2 peer=1 tag=5 count=4 size=8 request=0"]

    summary = show_trace(lab, "--summary", file=SAMPLE)
    assert re.search(r"Time in MPI: [\d.]+ %", summary)
    assert re.search(r"MPI_Start +12 +216 ", summary) and re.search(r"Total +56 +216 ", summary)
    assert re.search(r"Total +14 +96 ", show_trace(lab, "--summary", "--rank", 3, file=SAMPLE))

    show_trace(lab, "--html", "-o", "page.html", file=SAMPLE)
    page = (lab.directory / "page.html").read_text()
    assert page == show_trace(lab, "--html", file=SAMPLE)
    assert re.findall(r"<title>(rank .*?)</title>", page) == [
        f"rank {rank} to rank {rank - 1}: {24 * (rank + 1)} bytes in 3 messages"
        for rank in (1, 2, 3)]


def test_bad_files_and_options_get_clear_errors(lab):
    good = SAMPLE.read_bytes()
    for content, flags, message in [
        (b"", [], "is empty"),
        (b"hello, this is some other file", [], "not an e2c trace"),
        (good[:-9], [], "truncated"),
        (good[:40] + bytes([good[40] ^ 1]) + good[41:], [], "checksum"),
        (good[:8] + b"\2" + good[9:], [], "format version 2"),
        (good, ["--flat"], "needs --rank"),
        (good, ["--rank", "4"], "ranks 0 to 3"),
        (good, ["--rank", "1x"], "ranks 0 to 3"),
        (good, ["--summary", "--html"], "choose one"),
        (good, ["--html", "-o", "./t"], "would overwrite the trace"),
    ]:
        (lab.directory / "t").write_bytes(content)
        completed = lab.run("trace", "show", "t", *flags, status=2)
        assert message in completed.stderr and completed.stdout == ""
