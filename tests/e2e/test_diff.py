"""`e2c diff`: on real runs, and on tables of known variance for its statistics."""
import json
import random
import re
import shutil

import pytest
import yaml

from harness import ROOT, create_layers

COLUMNS = "node,id,configuration,repeat,task,sample,status,name,value"


def run_diff(lab, a, b, *flags, status):
    return lab.run("diff", a, b, *flags, status=status).stdout


def write_run(directory, status="ok"):
    directory.mkdir(parents=True)
    (directory / "run.json").write_text(json.dumps(
        {"format": 1, "status": status, "commands": [], "steps": []}))
    (directory / "provenance.json").write_text(json.dumps({"format": 1}))


def create_run(lab, name, status="ok", **results):
    """A result directory with these values of each result, all from one run."""
    directory = lab.directory / name
    write_run(directory, status)
    rows = [f"node0,cloud.1,,1,task,{sample},ok,{result},{value}"
            for result, values in results.items() for sample, value in enumerate(values, 1)]
    (directory / "results.csv").write_text("\n".join([COLUMNS, *rows, ""]))
    return directory


def create_sweep(lab, name, points):
    """A sweep directory; `points` has the repeats' values of the result `rate` for each size."""
    directory = lab.directory / name
    write_run(directory / "runs/001-1")
    (directory / "sweep.json").write_text(json.dumps({
        "format": 1, "status": "ok", "parameters": [{"name": "size"}],
        "points": [{"point": n, "values": {"size": size}} for n, size in enumerate(points, 1)],
        "runs": [{"point": 1, "repeat": 1, "folder": "runs/001-1", "status": "ok"}]}))
    rows = [f"{n},{size},node0,cloud.1,,{repeat},task,1,ok,rate,{value}"
            for n, (size, values) in enumerate(points.items(), 1)
            for repeat, value in enumerate(values, 1)]
    (directory / "results.csv").write_text("\n".join([f"point,size,{COLUMNS}", *rows, ""]))
    return directory


def get_diff_items(lab, a, b, *flags):
    return json.loads(run_diff(lab, a, b, "--json", *flags, status=None))["results"]["items"]


def create_outage_series(seconds):
    return [60] * 10 + [0] * seconds + [60] * (35 - seconds)


def update_json(path, **keys):
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))


@pytest.mark.parametrize("a, b, flags, verdict, basis", [
    ([5], [5.0], [], "agree", "equal"),
    ([100], [101], [], "inconclusive", "no spread or tolerance"),
    ([100], [105], ["5%"], "agree", "tolerance"),
    ([100], [106], ["5%"], "differ", "tolerance"),
    ([-100], [-97], ["3"], "agree", "tolerance"),
    ([0.5], [1], ["2"], "agree", "tolerance allows 2\n"),
    ([0], [0.1], ["50%"], "differ", "tolerance"),
    ([100], [106], ["x=10%", "1%"], "agree", "tolerance"),
    ([10, 12, 11, 9], [11, 12, 10, 12], [], "agree", "spread"),
    ([10, 12, 11, 9], [21, 22, 20, 22], [], "differ", "spread"),
    ([5, 5, 5], [6, 6, 6], [], "differ", "spread"),
    ([10, 11], [30], [], "inconclusive", "too few runs"),
    ([100, 110], [160, 170], [], "inconclusive", "too few runs"),
    ([100, 101, 99], [100, 101, 1000], [], "inconclusive", "too few runs"),
    ([100, 102], [106, 108], ["1%"], "inconclusive", "too few runs"),
    ([10, 11], [10.5, 11], [], "agree", "spread allows 10%"),
    ([10, 30, 20], [35, 15, 25], [], "inconclusive", "too few runs"),
    (create_outage_series(5), create_outage_series(13), [], "inconclusive",
     "no spread or tolerance"),
    (create_outage_series(5), create_outage_series(6), [], "inconclusive",
     "no spread or tolerance"),
    (create_outage_series(5), create_outage_series(13), ["10%"], "differ", "tolerance"),
    (create_outage_series(5), create_outage_series(5), [], "agree", "equal"),
    (([60] * 8 + [0]) * 5, [60, 60, 0] * 15, [], "inconclusive", "too few runs"),
    ([1, 10, 100], [2, 20, 200], [], "inconclusive", "too few runs"),
    ([1, 10, 100], [2, 10, 100], [], "inconclusive", "other rows (row 1 of 3, 1 -> 2)"),
    ([1, 10, 900], [1, 30, 900], ["5%"], "inconclusive", "other rows (row 2 of 3, 10 -> 30)"),
    ([1, 10, 100], [1.02, 9.9, 103], [], "agree", "spread"),
    ([1], [1, 1, 1], [], "inconclusive", "other rows (1 -> 3 in a run)"),
    ([20] * 55, [20] * 47, [], "inconclusive", "other rows (55 -> 47 in a run)"),
    ([20] * 55, [20] * 47, ["20%"], "agree", "equal"),
    ([20] * 55, [20] * 52, [], "agree", "equal"),
    (["pass", "pass", "fail"], ["pass", "fail", "fail"], [], "inconclusive", "other text"),
    (["h264"], ["h264"], [], "agree", "equal"),
    (["h264"], ["vp9"], [], "inconclusive", "other text"),
    ([1], ["nan"], [], "differ", "a number and a text"),
])
def test_a_result_is_evaluated_by_its_variance_or_a_tolerance(lab, a, b, flags, verdict, basis):
    flags = [f"--tolerance={flag}" for flag in flags]
    out = run_diff(lab, create_run(lab, "a", x=a), create_run(lab, "b", x=b), *flags,
                   status=0 if verdict == "agree" else 1)
    assert f"{verdict}: {basis}" in out and out.endswith(f"verdict: {verdict}\n")


def test_results_that_are_missing_ignored_or_from_a_failed_run(lab):
    a, b = create_run(lab, "a", x=[1], y=[2]), create_run(lab, "b", x=[1])
    assert "differ: only in A" in run_diff(lab, a, b, status=1)
    assert "agree: ignored" in run_diff(lab, a, b, "--tolerance", "y=any", status=0)
    assert "as every result is ignored" in run_diff(lab, a, b, "--tolerance=any", status=1)
    assert run_diff(lab, a, create_run(lab, "none"), status=1).endswith("verdict: inconclusive\n")
    failed = create_run(lab, "failed", "failed", x=[1])
    assert "outcome: differ, as the status of A is ok, and of B failed" in run_diff(lab, b, failed,
                                                                                    status=1)
    assert run_diff(lab, failed, failed, status=1).endswith("verdict: inconclusive\n")


def test_many_points_are_not_failed_by_chance_and_one_that_moved_is_caught(lab):
    chance = random.Random(1)

    def measure(name, moved=None):
        return create_sweep(lab, name, {
            size: [size * (1.2 if size == moved else 1) * chance.gauss(1, 0.02) for _ in range(3)]
            for size in range(1, 201)})

    reference = measure("reference")
    for again in range(3):
        run_diff(lab, reference, measure(f"honest-{again}"), status=0)
    matches = [item for item in get_diff_items(lab, reference, measure("moved", 77))
               if item["verdict"] != "agree"]
    assert [(item["point"], item["verdict"]) for item in matches] == [("size=77", "differ")]
    out = run_diff(lab, reference, lab.directory / "moved", status=1)
    assert "size=77" in out and "and 160 more" in out


def test_points_are_matched_by_their_values(lab):
    a = create_sweep(lab, "a", {1: [10, 11], 2: [20, 21]})
    b = create_sweep(lab, "b", {2: [21, 20], 3: [30, 31]})
    assert {item["point"]: item["basis"] for item in get_diff_items(lab, a, b)} == {
        "size=1": "only in A", "size=2": "equal", "size=3": "only in B"}
    assert "kind: sweep -> single run" in run_diff(lab, a, create_run(lab, "run", rate=[1]),
                                                   status=1)


def test_changes_are_named_by_file_and_key(lab):
    def deploy(delay, *flags):
        lab.write(network={"networks": [{"src": "edge", "dst": "cloud", "delay": delay}]})
        lab.deploy(*flags)
        return lab.result

    lab.write(create_layers(cloud=1, edge=1), workflow=[{"hosts": "edge", "launch": [
        {"shell": "echo E2C_RESULT size={{ size | default(1) > 0 }}"}]}])
    (lab.artifacts / "data").write_text("one")
    (lab.artifacts / "gone").write_text("")
    first = deploy("20ms")
    (lab.artifacts / "data").write_text("two")
    (lab.artifacts / "gone").unlink()
    with (lab.scenario / "workflow.yaml").open("a") as file:
        file.write("# a remark\n")
    second = deploy("40ms", "--set", "size=3", "--wait")
    lab.run("archive", first, "-o", "first.zip")

    matches = json.loads(run_diff(lab, "first.zip", second, "--json", status=1))
    texts = [change["text"] for change in matches["inputs"]["changes"]]
    assert len(texts) == 5 and any(text.startswith("artifacts/data: content") for text in texts)
    assert {"network.yaml: networks[0].delay 20ms -> 40ms", "artifacts/gone: only in A",
            "--set: size (none) -> 3", "options: --wait false -> true"} < set(texts)
    assert "workflow.yaml: only comments" in str(matches["environment"])
    (link,) = [each for each in matches["network"]["changes"] if each["where"].endswith("delay")]
    assert link["where"] == "edge.default.1.1 to cloud.default.1.1: delay"
    assert (link["a"]["asked"], link["b"]["asked"]) == (20, 40)
    assert (matches["results"]["verdict"], matches["verdict"]) == ("agree", "differ")

    # The same run, as if on other hardware, and then with a link that was not as asked.
    other = shutil.copytree(first, lab.directory / "other")
    for path in other.glob("provenance/nodes/*.json"):
        node = json.loads(path.read_text())
        path.write_text(json.dumps({**node, "hardware": {**node["hardware"], "gpu": "\x1b[2Jbig"}}))
    out = run_diff(lab, first, other, status=0)
    assert "all nodes: hardware.gpu (none) -> \\x1b[2Jbig" in out and "network: agree" in out
    report = yaml.safe_load((other / "network-validate.yaml").read_text())
    report["links"][0]["delay"].update(measured=95.0, uncertainty=0.1, verdict="mismatch")
    (other / "network-validate.yaml").write_text(yaml.safe_dump(report))
    out = run_diff(lab, first, other, status=1)
    assert "-> 95 ms (20 ms was specified)" in out and "network: differ" in out
    report["links"][0]["delay"].update(verdict="inconclusive")
    (other / "network-validate.yaml").write_text(yaml.safe_dump(report))
    assert "network: inconclusive" in run_diff(lab, first, other, status=1)


def test_the_scenario_may_state_the_tolerance(lab):
    lab.write({**create_layers(cloud=1), "tolerance": {"t*": "10%"}})
    lab.write(workflow=[{"hosts": "all", "launch": [
        {"shell": "echo E2C_RESULT time=$((100 + {{ current_repeat }}))"}]}])
    lab.deploy("--repeat", "1")
    assert "agree: tolerance allows 10%" in run_diff(lab, *lab.results, status=0)
    run_diff(lab, *lab.results, "--tolerance", "0.1%", status=1)
    lab.write({**create_layers(cloud=1), "tolerance": "5 ms"})
    assert "a tolerance must be a percentage" in lab.run("plan", lab.scenario, status=2).stderr


def test_an_archive_of_the_first_format_opens_and_bad_operands_are_rejected(lab):
    old = ROOT / "tests/samples/archive-1.tar.zst"
    out = run_diff(lab, old, old, status=None)
    assert "inputs: the same" in out and "network: agree" in out
    (lab.directory / "junk.zip").write_text("junk")
    for other in ("nowhere", "junk.zip", lab.home):
        lab.run("diff", old, other, status=2)
    assert "RESULT=AMOUNT" in lab.run("diff", old, old, "--tolerance", "x=-1", status=2).stderr


def test_violations_are_not_compared_as_valid(lab):
    valid, other = create_run(lab, "a", x=[1]), create_run(lab, "b", x=[1])
    violation = {"check": "link_mismatch", "message": "50 ms, not 5 ms"}
    update_json(other / "run.json", violations=[{**violation, "allowed": True}])
    out = run_diff(lab, valid, other, status=1)
    assert "allowed violations: link_mismatch" in out and out.endswith("verdict: inconclusive\n")
    run_diff(lab, other, other, status=0)
    update_json(other / "run.json", status="failed", violations=[{**violation, "allowed": False}])
    assert get_diff_items(lab, valid, other) == []
    assert "  violations: link_mismatch" in run_diff(lab, valid, other, status=1)


def test_a_moved_best_point_is_named(lab):
    a = create_sweep(lab, "a", {1: [100], 2: [101]})
    b = create_sweep(lab, "b", {1: [102], 2: [101]})
    for directory in (a, b):
        update_json(directory / "sweep.json", objective={"goal": "maximize", "result": "rate"})
    assert "best point: moved from size=2 to size=1" in run_diff(lab, a, b, "--tolerance=5%",
                                                                 status=0)
    assert "best point: the same, size=2" in run_diff(lab, a, a, status=0)


def test_relevant_packages_come_first_and_spellings_differ(lab):
    tasks = [{"shell": "echo E2C_RESULT x=1 # zstd {{ version }}"}]
    lab.launch(tasks, flags=["--set", "version=3.1"])
    lab.launch(tasks, flags=["--set", "version=3.10"])
    names = [*(f"fonts-{index}" for index in range(50)), "libc6:amd64", "zstd"]
    for version, directory in enumerate(lab.results):
        (path,) = directory.glob("provenance/packages/*.json")
        content = json.loads(path.read_text())
        path.unlink()  # the runs share the file
        path.write_text(json.dumps({**content, "packages": dict.fromkeys(names, str(version))}))
    out = run_diff(lab, *lab.results, status=1)
    assert "--set: version 3.1 -> 3.10" in out
    assert re.findall(r"packages\.(\S+)", out) == [
        "zstd", "libc6:amd64", "fonts-0", "fonts-1", "fonts-2"]
    assert "and 47 more" in out
    assert run_diff(lab, *lab.results, "--all", status=1).count("packages.") == 52
