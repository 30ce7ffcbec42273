"""`e2c sweep`, on local nodes."""
import json
import shutil
import signal
import statistics
import subprocess
from pathlib import Path

import pytest

from flows import read_table
from harness import ROOT, create_layers, requires_programs, requires_root, wait_until
from sshlab import PROGRAMS, SshLab
from standins.g5k import Grid5000


def read_sweep_state(directory):
    return json.loads((directory / "sweep.json").read_text())


def read_executed_runs(directory):
    """Returns the run.json of each run, in execution order."""
    return [json.loads((directory / run["folder"] / "run.json").read_text())
            for run in read_sweep_state(directory)["runs"]]


def list_repeated_steps(directory):
    return [" ".join(step["step"] for step in run["steps"]
                     if step["step"] in ("services", "network", "prepare", "services_finalize"))
            for run in read_executed_runs(directory)]


def write_sweep(lab, design, launch, prepare=(), nodes=1):
    workflow = [{"hosts": "all", "prepare": list(prepare), "launch": [{"shell": launch}]}]
    lab.write(create_layers(cloud=nodes), workflow=workflow, **{"e2c-sweep": design})


def run_sweep(lab, *flags, **options):
    completed = lab.run("sweep", lab.scenario, lab.artifacts, *flags, **options)
    completed.directory = Path(completed.stdout.strip()) if completed.stdout.startswith(
        "/") else None
    return completed


def plan_sweep(lab, design):
    lab.write(**{"e2c-sweep": design})
    return json.loads(run_sweep(lab, "--plan", "--json").stdout)


def test_the_example_gives_window_over_round_trip(lab):
    shutil.copytree(ROOT / "scenarios/delay-sweep", lab.scenario, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("sweep-*", "20*", ".e2c"))
    shutil.copytree(ROOT / "artifacts/delay-sweep", lab.artifacts, dirs_exist_ok=True)
    completed = run_sweep(lab, "--validate", "none")
    curve = [row for row in read_table(completed.directory, "summary.csv")
             if row["name"] == "throughput_mbit"]
    assert [row["delay"] for row in curve] == ["5ms", "10ms", "20ms", "40ms"]
    for row in curve:
        expected = 1024 * 8 / (2 * int(row["delay"][:-2]) / 1e3) / 1e6
        assert 0.85 * expected < float(row["mean"]) <= expected
    assert "best: point 1 (delay=5ms) has the highest throughput_mbit" in completed.stderr
    assert "<svg" in (completed.directory / "report.html").read_text()


def test_grids_lists_and_samples(lab):
    write_sweep(lab, "", "echo {{ a }} {{ b }}")

    def points(design):
        return [tuple(point["values"].values()) for point in plan_sweep(lab, design)["points"]]

    assert points("grid: {a: {from: 1, to: 4, times: 2}, b: [x, 1e-3]}") == [
        (1, "x"), (1, 0.001), (2, "x"), (2, 0.001), (4, "x"), (4, 0.001)]
    assert points("grid: {a: {from: 0.1, to: 0.3, step: 0.1, unit: ms}, b: 7}") == [
        ("0.1ms", 7), ("0.2ms", 7), ("0.3ms", 7)]
    assert points("list: [{a: 1, b: 2}, {b: 4, a: 3}]") == [(1, 2), (3, 4)]

    sample = ("random: {count: 30, parameters: {a: {from: 1, to: 3}, "
              "b: {from: 0.001, to: 1000.0, log: true}}}\nseed: ")
    drawn = points(sample + "1")
    assert drawn != points(sample + "2")
    assert drawn[:2] == [(2, 29.8326), (3, 0.463613)]  # SplitMix64 from 1, for every version
    assert {a for a, _ in drawn} == {1, 2, 3}
    assert 8 < sum(b < 1 for _, b in drawn) < 22

    runs = plan_sweep(lab, "{grid: {a: [1, 2, 3, 4, 5]}, repeats: 2, shuffle: true}")["runs"]
    first, second = ([run["point"] for run in runs if run["repeat"] == n] for n in (1, 2))
    assert sorted(first) == sorted(second) == [1, 2, 3, 4, 5] and first != second


@pytest.mark.parametrize("design, output", [
    ("", "the file is empty"),
    ("{grid: {a: [1]}, list: []}", "needs one of"),
    ("{grid: {a: [1]}, repeat: 2}", "did you mean 'repeats'"),
    ("{grid: {a: [1]}, format: 2}", "up to format 1"),
    ("grid: {a: []}", "no values"),
    ("grid: {a: [1, 1]}", "comes twice"),
    ("grid: {a: {from: 1, to: 1000000000, step: 1}}", "limit of 10000 points"),
    ("grid: {a: {from: 0, to: 8, times: 2}}", "above 0"),
    ("grid: {value: [1]}", "already have a column"),
    ("grid: {my_api_key: [k3y-0f-th3-t3st]}", "holds a secret"),
    ("grid: {unused: [1]}", "nothing in the workflow uses"),
    ("list: [{a: 1}, {b: 1}]", "other parameters than the first"),
    ("random: {count: 3, parameters: {a: [1, 2]}}", "only 2 different points"),
    ("grid: {layers.cloud.1.quantity: [1, 2, 0]}", "point 3 (layers.cloud.1.quantity=0)"),
    ("grid: {layers.cloud.1.quantity: [1], layers.1.1.quantity: [2]}", "sets the same key"),
    ("grid: {environment.walltime: [1h, 2h]}", "one reservation serves"),
])
def test_errors_are_found_before_anything_runs(lab, design, output):
    write_sweep(lab, design, "echo {{ a | default(0) }}")
    assert output in run_sweep(lab, status=2).stderr
    assert not list(lab.scenario.glob("sweep-*"))


def test_intervals_count_repeats_and_not_rows(lab):
    write_sweep(lab, "{grid: {a: [10, 1]}, repeats: 3, objective: {minimize: y}}",
                "echo E2C_RESULT y={{ a + current_repeat ** 2 + _self.machine_id | int }}", nodes=2)
    completed = run_sweep(lab)
    samples = [1 + repeat ** 2 + 1.5 for repeat in (1, 2, 3)]
    endpoint = 4.302653 * statistics.stdev(samples) / 3 ** 0.5  # t for 2 degrees of freedom
    row = read_table(completed.directory, "summary.csv")[1]
    assert (row["a"], row["runs"]) == ("1", "3")
    assert [float(row[key]) for key in ("low", "high")] == pytest.approx(
        [statistics.mean(samples) - endpoint, statistics.mean(samples) + endpoint])
    best = read_sweep_state(completed.directory)["best"]
    assert (best["parameters"], best["close"]) == ({"a": 1}, [1])
    assert len(read_table(completed.directory)) == 12
    assert "run 2 of 6: a=1, repeat 1; about" in completed.stderr


def test_only_what_changed_is_redone(lab):
    (lab.artifacts / "conf.j2").write_text("{{ indirect }}")
    lab.write(create_layers(cloud=1, edge=1),
              {"networks": [{"src": "edge", "dst": "cloud", "delay": "1ms"}]}, """
        - hosts: edge
          vars: {indirect: "{{ built }}"}
          prepare:
          - template: {src: conf.j2, dest: /tmp/conf}
          - shell: sleep 600 > /dev/null 2>&1 &
          launch:
          - shell: echo E2C_RESULT conf=$(cat /tmp/conf) late={{ late }} sleepers=$(pgrep -cx sleep)
          - shell: sleep 600 > /dev/null 2>&1 &
    """, **{"e2c-sweep": """
        targets: {delay: networks.1.delay, n: layers.cloud.Default.quantity}
        list:
        - {built: 1, late: 1, delay: 1ms, n: 1}
        - {built: 1, late: 2, delay: 1ms, n: 1}
        - {built: 2, late: 2, delay: 1ms, n: 1}
        - {built: 2, late: 2, delay: 2ms, n: 1}
        - {built: 2, late: 2, delay: 2ms, n: 2}
    """})
    directory = run_sweep(lab, "--validate", "none").directory
    assert list_repeated_steps(directory) == ["services network prepare", "", "prepare",
                                              "network services_finalize",
                                              "services network prepare services_finalize"]
    rows = read_table(directory)
    assert all(row["value"] == row["built"] for row in rows if row["name"] == "conf")
    assert [row["value"] for row in rows if row["name"] == "sleepers"] == ["1"] * 5
    assert read_executed_runs(directory)[3]["sweep"]["reused"] == {"services": "runs/001-1",
                                                                   "prepare": "runs/003-1"}
    assert (directory / "runs/002-1/network-validate.yaml").exists()


@pytest.mark.parametrize("prepare, extra", [
    ({"shell": "echo E2C_RESULT built=1"}, {}),
    ({"shell": "echo {{ current_repeat }}"}, {}),
    ({"shell": "date +%N >> {{ artifacts_dir }}/log", "delegate_to": "localhost"}, {}),
    ({"shell": "true"}, {"redo": "all"}),
])
def test_prepare_is_redone_when_it_may_differ(lab, prepare, extra):
    write_sweep(lab, {"grid": {"a": [1]}, "repeats": 2, **extra}, "echo E2C_RESULT a={{ a }}",
                [prepare])
    assert "prepare" in list_repeated_steps(run_sweep(lab).directory)[1]


def test_prepare_is_redone_when_a_parameter_picks_its_tasks(lab):
    for name in "xy":
        (lab.scenario / f"{name}.yaml").write_text(f"- shell: echo {name} > /tmp/built")
    write_sweep(lab, "grid: {variant: [x, y]}", "echo E2C_RESULT built=$(cat /tmp/built)",
                [{"import_tasks": "{{ variant }}.yaml"}])
    assert [row["value"] for row in read_table(run_sweep(lab).directory)] == ["x", "y"]


def test_one_pool_serves_every_quantity(lab):
    lab.write(create_layers(cloud=1, edge=1), workflow="""
        - hosts: all
          launch:
          - shell: echo E2C_RESULT peers={{ groups.all | length }}
          - shell: echo >> /tmp/n; echo E2C_RESULT uses=$(wc -l < /tmp/n)
        - hosts: edge[0]
          launch:
          - shell: echo E2C_RESULT edges=$(%s exec {{ scenario_dir }} edge -- echo . | wc -l)
            delegate_to: localhost
    """ % lab.program, **{"e2c-sweep": """
        targets: {c: layers.cloud.1.quantity, e: layers.edge.1.quantity}
        list: [{c: 1, e: 1}, {c: 2, e: 1}, {c: 1, e: 2}]
    """})
    directory = run_sweep(lab).directory
    assert read_sweep_state(directory)["nodes"] == 3

    def of(name):
        return [int(row["value"]) for row in read_table(directory) if row["name"] == name]

    assert of("peers") == [2, 2, 3, 3, 3, 3, 3, 3]
    assert of("uses") == [1, 1, 2, 2, 1, 3, 3, 2]  # the nodes keep their files
    assert of("edges") == [1, 1, 2]
    assert not (lab.scenario / ".e2c/state.json").exists()


def test_the_pool_has_each_kind_of_node(lab):
    write_sweep(lab, "", "true")
    assert plan_sweep(lab, """
        targets: {n: layers.cloud.1.quantity, cluster: layers.cloud.1.cluster}
        list: [{n: 3, cluster: a}, {n: 2, cluster: b}, {n: 1, cluster: b}]
    """)["nodes"] == 5


def test_it_continues_after_a_failed_point(lab):
    write_sweep(
        lab, "{grid: {a: [1, 9, 3]}, objective: {maximize: y}}",
        "echo E2C_RESULT y={{ a }}; test {{ a != 9 or lookup('env', 'MENDED') != '' }} = True")
    directory = run_sweep(lab, status=1).directory
    assert [(row["a"], row["status"]) for row in read_table(directory)] == [
        ("1", "ok"), ("9", "failed"), ("3", "ok")]
    assert (read_sweep_state(directory)["status"],
            read_sweep_state(directory)["best"]["point"]) == ("failed", 3)
    assert "prepare" in list_repeated_steps(directory)[2]

    lab.env["MENDED"] = "yes"
    assert run_sweep(lab, "--retry-failed").directory == directory
    assert (read_sweep_state(directory)["status"],
            read_sweep_state(directory)["best"]["point"]) == ("ok", 2)
    assert [path.name for path in (directory / "abandoned").iterdir()] == ["002-1.1"]
    assert "no sweep with pending runs" in run_sweep(lab, "--resume", status=2).stderr


def test_it_continues_after_a_lost_node(lab):
    write_sweep(lab, "grid: {a: [1, 2]}",  # process 1 of a local node is its agent
                "{% if a == 1 %}kill -TERM 1; sleep 60; {% endif %}true")
    directory = run_sweep(lab, status=1).directory
    assert [run["status"] for run in read_sweep_state(directory)["runs"]] == ["failed", "ok"]
    assert read_sweep_state(directory)["runs"][0]["error_kind"] == "node_lost"


HANGS_ONCE = ("echo E2C_RESULT y={{ a * 10 + current_repeat }} by={{ _self.machine_id }}; "
              "{% if a == current_repeat == 2 and lookup('env', 'HANG') %}sleep 60{% endif %}")


def stop_half_way(lab, how):
    lab.env["HANG"] = "yes"
    process = lab.start("sweep", lab.scenario, lab.artifacts)
    output = wait_until(lambda: list(lab.scenario.glob("sweep-*/runs/002-2/tasks/*/*.stdout")),
                        "the run that hangs")
    process.send_signal(how)
    process.communicate()
    del lab.env["HANG"]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    return output[0].parents[4]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes_to_the_same_table(lab, how):
    write_sweep(lab, "{grid: {a: [1, 2]}, repeats: 3, shuffle: true}", HANGS_ONCE, nodes=2)
    directory = stop_half_way(lab, how)
    done_before = {run["folder"]: (directory / run["folder"] / "run.json").read_text()
                   for run in read_sweep_state(directory)["runs"] if run["status"] == "ok"}
    assert 2 <= len(done_before) <= 3
    assert len(read_table(directory)) == 4 * len(done_before)

    assert run_sweep(lab).directory == directory
    for name, text in done_before.items():
        assert (directory / name / "run.json").read_text() == text
    unbroken = run_sweep(lab).directory
    assert unbroken != directory and len(read_table(directory)) == 24
    for name in ("results.csv", "summary.csv"):
        assert (directory / name).read_bytes() == (unbroken / name).read_bytes()


def test_resuming_rejects_other_inputs(lab):
    write_sweep(lab, "{grid: {a: [1, 2]}, repeats: 2}", HANGS_ONCE)
    (lab.artifacts / "data").write_text("1")
    directory = stop_half_way(lab, signal.SIGKILL)
    before = (directory / "sweep.json").read_text()
    for path in (lab.artifacts / "data", lab.scenario / "workflow.yaml",
                 lab.scenario / "e2c-sweep.yaml"):
        text = path.read_text()
        path.write_text(text + "\n")
        assert f"{path.name} has changed" in run_sweep(lab, status=2).stderr
        path.write_text(text)
    assert "another --duration" in run_sweep(lab, "--duration", "1", status=2).stderr
    assert "another --set" in run_sweep(lab, "--set", "b?=1", status=2).stderr
    assert (directory / "sweep.json").read_text() == before

    # As after a kill between the end of a run and the note of it.
    (directory / "sweep.json").write_text(before.replace('"status": "ok"', '"status": "running"'))
    assert "3 of 4 runs are done" in run_sweep(lab, "--resume").stderr


def test_the_walltime_leaves_the_rest_for_later(lab):
    write_sweep(lab, "{grid: {a: [2]}, repeats: 2}", HANGS_ONCE)
    lab.write(create_layers({"local": {"walltime": "60s", "finalize_margin": "58s"}}, cloud=1))
    lab.env["HANG"] = "yes"
    completed = run_sweep(lab, status=1)
    assert "of the walltime on local left" in completed.stderr
    assert (read_sweep_state(completed.directory)["status"],
            read_sweep_state(completed.directory)["runs"][1]["status"]) == ("interrupted",
                                                                            "pending")


@requires_root
def test_a_full_disk_leaves_whole_files_and_loses_no_point(lab):
    """In a mount namespace of its own, the scenario is on a small disk that the 2nd run fills."""
    write_sweep(lab, "grid: {a: [1, 2, 3]}", "")
    lab.write(workflow="""
        - hosts: all
          launch:
          - shell: cat /dev/zero > {{ scenario_dir }}/../filler || true
            delegate_to: localhost
            when: a == 2 and lookup('env', 'FILL')
          - shell: echo E2C_RESULT y={{ a }}
    """)
    (lab.directory / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=4m tmpfs disk && cp -r scenario disk/ || exit 77
        FILL=yes "$0" sweep disk/scenario artifacts; echo status $?
        cp -r disk/scenario/sweep-* when-full; rm disk/filler
        "$0" sweep disk/scenario artifacts; echo status $?
        cp -r disk/scenario/sweep-* after
    """
    completed = subprocess.run(["unshare", "--mount", "sh", "-c", script, lab.program], env=lab.env,
                               cwd=lab.directory, capture_output=True, text=True, timeout=120)
    assert [line for line in completed.stdout.split("\n") if line.startswith("status")] == [
        "status 1", "status 0"], completed.stderr
    assert "No space left" in completed.stderr
    full = lab.directory / "when-full"
    assert read_sweep_state(full)["runs"][0]["status"] == "ok"
    assert [row["value"] for row in read_table(full)] == ["1"]
    assert not list(full.rglob("*.tmp"))
    assert [row["value"] for row in read_table(lab.directory / "after")] == ["1", "2", "3"]


def test_the_sample_of_format_1_is_read_and_continued(lab):
    shutil.copytree(ROOT / "tests/samples/sweep-format-1", lab.scenario, dirs_exist_ok=True)
    completed = run_sweep(lab, "--resume")
    assert "2 of 4 runs are done" in completed.stderr
    assert [row["value"] for row in read_table(completed.directory) if row["name"] == "y"] == [
        "11", "12", "21", "22"]


@requires_root
@requires_programs(*PROGRAMS, "openssl")
def test_one_reservation_serves_a_sweep_and_its_resuming(lab):
    """Grid'5000 is the stand-in, with real SSH servers as its nodes."""
    write_sweep(lab, "{targets: {a: [a, layers.1.1.quantity]}, grid: {a: [1, 2]}, repeats: 2}",
                HANGS_ONCE)
    lab.write(create_layers({"g5k": {"cluster": "gros", "job_type": []}}, cloud=1))
    with Grid5000(lab, {"nancy": {"gros": 2}}) as grid:
        directory = stop_half_way(lab, signal.SIGKILL)
        run_sweep(lab, "--destroy")
        (job,) = grid.api.jobs
        assert "nodes=2" in job["resources"] and grid.api.live_jobs() == []
    assert [(row["a"], row["node"][:6]) for row in read_table(directory) if row["name"] == "y"] == (
        [("1", "gros-1")] * 2 + [("2", "gros-1"), ("2", "gros-2")] * 2)


@requires_root
@requires_programs(*PROGRAMS)
def test_a_machine_lost_for_good_stops_the_sweep_and_fails_no_point(lab):
    """The task ends its own agent, which is its parent's parent."""
    write_sweep(lab, "grid: {a: [1, 2]}",
                "{% if a == 1 %}kill -KILL $(ps -o ppid= -p $PPID) $PPID; sleep 5; {% endif %}true")
    lab.write(create_layers({"hosts": {"machines": ["n1"]}}, cloud=1))
    with SshLab(lab.directory, 1) as ssh:
        ssh.attach(lab)
        completed = run_sweep(lab, "--destroy", status=3)
    lab.prefix = ["unshare", "--net"]
    assert [run["status"]
            for run in read_sweep_state(completed.directory)["runs"]] == ["pending", "pending"]


def test_services_are_reused_until_their_keys_change(lab):
    (lab.scenario / "Counter.lua").write_text("""
        return {
          params = { start = { type = "integer", default = 0 } },
          assign = function(service) service:register{ hosts = service.hosts } end,
          deploy = function(service)
            service:run(service.hosts, "echo >> /tmp/deployed")
            service:spawn(service.hosts, "echo " .. service.params.start .. "; sleep 600")
            service:set_vars(service.hosts, { start = service.params.start })
          end,
        }""")
    write_sweep(
        lab, "{targets: {start: layers.1.Counter.start}, grid: {start: [5, 6], a: [1, 2]}}",
        "echo E2C_RESULT seen={{ _self.start | default(0) }}/{{ a }}/$(wc -l < /tmp/deployed)")
    lab.write({"layers": [{"name": "cloud", "services": [{"name": "Counter"}]}]})
    directory = run_sweep(lab).directory
    assert [row["value"] for row in read_table(directory)] == ["5/1/1", "5/2/1", "6/1/2", "6/2/2"]
    assert {path.parents[2].name: path.read_text()
            for path in directory.glob("runs/*/services/*/*.stdout")} == {"002-1": "5\n",
                                                                          "004-1": "6\n"}


def test_a_detached_sweep_keeps_its_secret_out_of_the_directory(lab):
    secret = "k3y-0f-th3-t3st"
    write_sweep(lab, "grid: {a: [1, 2]}", "echo E2C_RESULT a={{ a }}; echo {{ my_api_key }}")
    directory = run_sweep(lab, "--detach", "--set", f"my_api_key={secret}").directory
    wait_until(lambda: read_sweep_state(directory)["status"] == "ok"
               and (directory / "report.html").exists(), "the sweep's end")
    wait_until(lambda: lab.run("destroy", lab.scenario, status=None).returncode == 0, "its lock")
    assert [row["value"] for row in read_table(directory)] == ["1", "2"]
    assert not [path for path in directory.rglob("*")
                if path.is_file() and secret.encode() in path.read_bytes()]


def test_links_follow_the_nodes_when_quantities_change(lab):
    lab.write(create_layers(cloud=1, edge=1),
              {"networks": [{"src": "edge", "dst": "cloud", "delay": "30ms"}]}, [],
              **{"e2c-sweep": "grid: {layers.cloud.1.quantity: [2, 1]}"})
    directory = run_sweep(lab).directory
    links = [[json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()
              if '"link_checked"' in line] for run in sorted(directory.glob("runs/*"))]
    assert not [link for run in links for link in run if link["verdict"] == "mismatch"]
    assert "node2 -> node0" in str(links[0])
    assert "node1 -> node0" in str(links[1]) and "node2" not in str(links[1])


def test_a_point_with_missing_numbers_does_not_win_unnoticed(lab):
    write_sweep(lab, "{grid: {a: [1, 9]}, repeats: 2, objective: {maximize: y}}",
                "echo E2C_RESULT y={{ 'nan' if a == 9 and current_repeat == 2 else a }}")
    completed = run_sweep(lab)
    best = read_sweep_state(completed.directory)["best"]
    assert (best["point"], best["passed_over"]) == (1, [2])
    assert "y=nan, which is no number" in completed.stderr
    for text in (completed.stderr, (completed.directory / "report.html").read_text()):
        assert "point 2 has a better mean" in text


def test_logs_and_get_output_dir_find_a_sweep(lab):
    write_sweep(lab, "grid: {a: [1, 2, 3]}", "")
    lab.write(workflow="""
        - hosts: all
          launch:
          - shell: echo said-{{ a }}
          - shell: until test -e {{ scenario_dir }}/../go; do sleep 0.05; done
            delegate_to: localhost
            when: a == 1
    """)
    lab.deploy("--set", "a=0")
    directory = run_sweep(lab, "--detach").directory
    assert lab.run("get-output-dir", lab.scenario).stdout == f"{directory}\n"
    follower = lab.start("logs", lab.scenario, "-f")
    next(line for line in follower.stdout if "| said-1" in line)
    (lab.directory / "go").touch()
    remainder = follower.stdout.read()
    assert "| said-2" in remainder and "| said-3" in remainder and follower.wait() == 0
    assert "| said-3" in lab.run("logs", directory).stdout


def test_parameters_stay_as_typed(lab):
    typed = ["3.10", "3.1", "010", "1e3", "0x10", "1_000", "12:30", "off"]
    write_sweep(
        lab, "{grid: {a: [%s]}, objective: {minimize: y}}" % ", ".join(typed),
        "echo E2C_RESULT y={{ 1 if a == '3.10' else 2 }} a={{ a }} truth={{ 1 if a else 0 }}")
    completed = run_sweep(lab)
    rows = read_table(completed.directory)
    assert [(row["a"], row["value"]) for row in rows if row["name"] == "a"] == list(
        zip(typed, typed))
    assert [row["a"] for row in rows if (row["name"], row["value"]) == ("truth", "0")] == ["off"]
    assert [row["a"] for row in read_table(completed.directory, "summary.csv")
            if row["name"] == "y"] == typed
    assert read_sweep_state(completed.directory)["best"]["parameters"] == {"a": "3.10"}
    assert "best: point 1 (a=3.10)" in completed.stderr


@pytest.mark.parametrize("slow_node", ["echo E2C_RESULT y=inf", "echo E2C_RESULT y=", "true"])
def test_a_missing_sample_does_not_make_a_point_best(lab, slow_node):
    write_sweep(lab, "{grid: {a: [5, 1]}, objective: {minimize: y}}",
                "{% if a == 1 and _self.machine_id == '2' %}" + slow_node
                + "{% else %}echo E2C_RESULT y={{ a }}{% endif %}", nodes=2)
    completed = run_sweep(lab)
    assert read_sweep_state(completed.directory)["best"]["parameters"] == {"a": 5}
    assert [row["mean"] for row in read_table(completed.directory, "summary.csv")] == ["5.0", ""]
    for text in (completed.stderr, (completed.directory / "report.html").read_text()):
        assert "lacks a sample in a run of point 2;" in text


def test_a_silent_node_leaves_no_mean_without_an_objective(lab):
    write_sweep(
        lab, "grid: {a: [5, 1]}",
        "echo E2C_RESULT x=3; test {{ a }}{{ _self.machine_id }} = 12 || echo E2C_RESULT y=4",
        nodes=2)
    assert [(row["name"], row["runs"])
            for row in read_table(run_sweep(lab).directory, "summary.csv")] == [
                ("x", "1"), ("y", "1"), ("x", "1"), ("y", "0")]


def test_silent_servers_are_by_design_at_every_scale(lab):
    write_sweep(lab, "{targets: {a: [a, layers.1.1.quantity]}, grid: {a: [2, 4]}, "
                "objective: {maximize: y}}",
                "test {{ _self.machine_id | int % 2 }} = 1 || echo E2C_RESULT y={{ a }}")
    assert read_sweep_state(run_sweep(lab).directory)["best"]["parameters"] == {"a": 4}


@pytest.mark.parametrize("task, check", [
    ({"shell": "test {{ a }} != 2 || sleep 50; echo {{ a }} >/tmp/y", "async": 60, "poll": 0},
     "results_incomplete"),
    ({"shell": "(sleep 0.3; test {{ a }} != 2 && echo {{ a }} >/tmp/y) &"}, "job_failed"),
])
def test_a_point_is_not_scored_with_the_file_of_an_earlier_one(lab, task, check):
    write_sweep(lab, "grid: {a: [1, 2]}", "")
    lab.write(workflow=[{"hosts": "all", "launch": [
        {"shell": "sleep 100 &"}, {"shell": "timeout 0.1 sleep 100 &"},
        {"shell": "sleep 100", "async": 200, "poll": 0},
        {"name": "measure", **task}, {"wait_for": {"path": "/tmp/y"}}, {"command": "sleep 0.5"}],
        "finalize": [{"shell": "echo E2C_RESULT y=$(cat /tmp/y)"}]}])
    directory = run_sweep(lab, status=1).directory
    first_run, second_run = read_sweep_state(directory)["runs"]
    [violation] = second_run["violations"]
    assert first_run["status"] == "ok"
    assert violation["check"] == check and "'measure'" in violation["message"]
    assert [row["a"] for row in read_table(directory, "summary.csv")] == ["1"]


def test_a_paused_process_is_not_reused(lab):
    write_sweep(lab, "grid: {a: [1, 2]}", "")
    lab.write(workflow=[{"hosts": "all",
                         "prepare": [{"shell": "sleep 100 & echo $! >/tmp/pid"}],
                         "launch": [{"shell": "p=$(cat /tmp/pid); "
                                              "echo E2C_RESULT paused=$(grep -c '^State:.T' "
                                              "/proc/$p/status); kill -STOP $p # {{ a }}"}]}])
    assert [row["value"] for row in read_table(run_sweep(lab).directory)] == ["0", "0"]


def test_an_allowed_violation_of_a_reused_step_is_in_every_run(lab):
    write_sweep(lab, "grid: {a: [1, 2, 3]}", "")
    lab.write(workflow=[{"hosts": "all", "prepare": [{"shell": "echo E2C_INCOMPLETE no disk"}],
                         "launch": [{"shell": "echo E2C_RESULT y={{ a }}"}]}])
    directory = run_sweep(lab, "--allow", "results_incomplete").directory
    assert [[(each["check"], each["allowed"]) for each in run["violations"]]
            for run in read_sweep_state(directory)["runs"]] == [[("results_incomplete", True)]] * 3
    assert not list(directory.glob("runs/003-1/tasks/*-prepare-*"))


def test_nodes_may_be_silent_by_design(lab):
    write_sweep(lab, "{targets: {a: [a, layers.1.1.quantity]}, grid: {a: [1, 2]}, "
                "objective: {maximize: y}}",
                "test {{ _self.machine_id }} != 1 || echo E2C_RESULT y={{ a }}")
    assert read_sweep_state(run_sweep(lab).directory)["best"]["parameters"] == {"a": 2}


def test_violations_and_warnings_are_summarised_once(lab):
    write_sweep(lab, "{grid: {a: [1, 8, 9]}, objective: {maximize: y}}",
                "echo E2C_RESULT y={{ a }}; test {{ a }} = 1 || echo E2C_RESULT y={{ a }} ms")
    completed = run_sweep(lab, status=1)
    state = read_sweep_state(completed.directory)
    assert [run["status"] for run in state["runs"]] == ["ok", "failed", "failed"]
    assert state["runs"][1]["violations"][0]["check"] == "results_incomplete"
    assert [violation["runs"] for violation in state["violations"]] == [
        ["runs/002-1", "runs/003-1"]]
    assert [row["a"] for row in read_table(completed.directory, "summary.csv")] == ["1"]
    assert state["best"]["point"] == 1
    for text in (completed.stderr, (completed.directory / "report.html").read_text()):
        assert text.count("violation results_incomplete in runs/002-1 and 1 more run") == 1

    lab.write(workflow=[{"hosts": "all", "launch": [
        {"shell": "echo E2C_RESULT y={{ a }}; echo E2C_RESULT"},
        {"name": "probe", "shell": "sleep 100", "async": 200, "poll": 0}]}])
    completed = run_sweep(lab, "--allow", "results_incomplete")
    assert read_sweep_state(completed.directory)["best"]["point"] == 3
    assert len(read_sweep_state(completed.directory)["warnings"]) == 1
    for text in (completed.stderr, (completed.directory / "report.html").read_text()):
        assert "allowed violation results_incomplete in runs/001-1 and 2 more runs" in text
        assert "warning in runs/001-1 and 2 more runs: node0: the async job" in text


def test_a_changed_input_stops_the_sweep_unless_allowed(lab):
    (lab.artifacts / "data").write_text("1")
    write_sweep(lab, "grid: {a: [1, 2, 3]}", "")
    lab.write(workflow=[{"hosts": "all", "launch": [
        {"shell": "echo 2 > {{ artifacts_dir }}/data", "delegate_to": "localhost",
         "when": "a == 1"}]}])
    state = read_sweep_state(run_sweep(lab, status=1).directory)
    assert [run["status"] for run in state["runs"]] == ["ok", "pending", "pending"]
    assert [(each["check"], each["allowed"]) for each in state["violations"]] == [
        ("inputs_changed", False)]
    assert "artifacts/data has changed" in run_sweep(lab, status=2).stderr

    state = read_sweep_state(run_sweep(lab, "--allow", "inputs_changed").directory)
    assert [(each["allowed"], each["runs"]) for each in state["violations"]] == [
        (True, ["runs/002-1", "runs/003-1"])]
    assert state["changed_inputs"] == ["artifacts/data"]


def test_a_file_fetched_into_the_artifacts_is_no_changed_input(lab):
    (lab.artifacts / "out").write_text("from an earlier sweep")
    write_sweep(lab, "grid: {a: [1, 2]}", "")
    lab.write(workflow=[{"hosts": "all", "launch": [
        {"shell": "echo {{ a }} > /tmp/out"},
        {"fetch": {"src": "/tmp/out", "dest": "{{ artifacts_dir }}/", "flat": True}}]}])
    assert read_sweep_state(run_sweep(lab).directory)["violations"] == []
    assert (lab.artifacts / "out").read_text() == "2\n"


SERVER = "echo $$ > /tmp/server.pid; exec sleep 600"
BACKGROUND_SERVER = "sleep 600 > /dev/null 2>&1 & echo $! > /tmp/server.pid"


@pytest.mark.parametrize("deploy, prepare, redone", [
    (f'service:spawn(service.hosts, "{SERVER}")', {"shell": "true"}, "services network prepare"),
    (f'service:run(service.hosts, "{BACKGROUND_SERVER}")', {"shell": "true"},
     "services network prepare"),
    ("", {"shell": SERVER, "async": 600, "poll": 0}, "prepare"),
    ("", {"shell": BACKGROUND_SERVER}, "prepare"),
], ids=["spawned", "plugin-background", "prepare-job", "prepare-background"])
def test_a_step_is_redone_after_a_run_ended_its_process(lab, deploy, prepare, redone):
    (lab.scenario / "Store.lua").write_text("return { deploy = function(service) %s end }" % deploy)
    write_sweep(lab, "grid: {a: [1, 2, 3]}", """
        until test -s /tmp/server.pid; do sleep 0.02; done
        pid=$(cat /tmp/server.pid)
        echo E2C_RESULT alive=$(test -e /proc/$pid && echo 1 || echo 0)
        test {{ a }} = 1 || exit 0
        kill $pid; rm /tmp/server.pid
        while test -e /proc/$pid; do sleep 0.02; done""", [prepare])
    lab.write({"layers": [{"name": "cloud", "services": [{"name": "Store"}]}]})
    directory = run_sweep(lab).directory
    assert [row["value"] for row in read_table(directory)] == ["1", "1", "1"]
    assert list_repeated_steps(directory)[1:] == [redone, "services_finalize"]
