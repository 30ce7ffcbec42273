"""report.html, as headless Chromium shows it."""
import json
import platform
import random
import re
import shutil
import signal
from xml.etree import ElementTree

import pytest

import directories
from browser import Browser, get_isolation_prefix
from harness import ROOT, create_layers, wait_until

HOSTILE = "\"'></title></text></svg></pre><script>window.hit=1</script><img src=//127.0.0.1/x>&lt;"
CPU, MEMORY = "CPU use of the node", "Memory use of the node"

# The pairs of texts that cover each other, and the texts that leave their picture.
COLLISIONS = """(document.querySelectorAll('details').forEach(e => e.open = true),
  [...document.querySelectorAll('svg')].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll('text')]
      .map(e => [e.textContent, e.getBoundingClientRect()]);
    return texts.flatMap(([text, a], index) => [
      ...(a.left < frame.left - 1 || a.right > frame.right + 1 ? [[text, 'the edge']] : []),
      ...texts.slice(0, index)
        .filter(([, b]) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
        .map(([other]) => [text, other])]);
  }))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium") or not get_isolation_prefix():
        pytest.skip("needs chromium, and a network namespace to keep it in")
    created = Browser(tmp_path_factory.mktemp("chromium"))
    yield created
    created.close()


@pytest.fixture
def show(lab, browser):
    """Opens a directory's report, and checks what must hold of every page."""
    def open_report(directory, fresh=True, **options):
        if fresh:
            assert lab.run("report", directory).stdout == f"{directory}/report.html\n"
        browser.open(directory / "report.html", **options)
        assert browser.get_requests() == [(directory / "report.html").as_uri()]
        assert browser.get_errors() == []
        assert browser.evaluate(COLLISIONS) == []
        assert browser.map_elements("main > *", "e.id")[0] == "verdict"
        assert not re.search(r"\b(nan|inf)\b|\(null\)", (directory / "report.html").read_text())
        return browser
    return open_report


@pytest.fixture
def old_result(lab):
    return shutil.copytree(ROOT / "tests/samples/result-1", lab.directory / "old")


def get_chart_selector(title):
    return f'svg[aria-label="{title}"]'


def hover_chart(page, title, fraction):
    """Returns the tooltip at that fraction of a chart's time axis."""
    return page.hover(get_chart_selector(title), across=(128 + 892 * fraction) / 1040, down=0.6)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_a_run_writes_its_report(lab, show):
    lab.write({**create_layers(cloud=1, edge=2), "monitoring": {"period": 0.1}},
              {"networks": [{"src": "edge", "dst": "cloud", "delay": "7ms"}],
               "events": [{"at": "0.1s", "src": "edge", "dst": "cloud", "cut": True}]},
              """
              - hosts: edge.*
                launch:
                  - name: Measure
                    shell: sleep 0.4; echo E2C_RESULT speed={{ inventory_hostname[-1] }}0 kind=fast
              """)
    lab.deploy()
    page = show(lab.result, fresh=False, scripts=False)
    assert page.get_text("#verdict h2").startswith("Succeeded")
    topology_diagram = page.map_elements(f"{get_chart_selector('Layers, services and links')} text")
    assert {"cloud", "edge", "default ×2", "node[1-2]", "asked 7 ms"} <= set(topology_diagram)
    measured = [event["delay"]["measured"] for event in lab.read_events("link_checked")]
    farthest = max(measured, key=lambda ms: abs(ms - 7))
    assert f"measured {farthest:.4g} ms" in page.get_text(".link .measured")
    assert page.map_elements(f"{get_chart_selector('Tasks by node')} .row") == ["node0", "node1",
                                                                                "node2"]
    assert [tooltip.split("\n")[:2] for tooltip in page.map_elements(".bar title")] == [
        ["Measure", "node1: succeeded"], ["Measure", "node2: succeeded"]]
    assert "cut" in page.get_text(".badge title") and "launch" in page.get_text(".phase title")
    assert page.get_rows("#results")[:2] == [["speed", "15", "10", "20", "7.071", "2"],
                                             ["kind", "fast"]]
    assert page.map_elements(f"{get_chart_selector('Network sent')} .key")[:3] == [
        "node0 eth0", "node1 eth0", "node2 eth0"]
    assert "power" in [row[0] for row in page.get_rows("#absent + div")]
    assert f"Linux {platform.release()}" in page.get_text("#provenance")
    assert page.map_elements("#tip, .save") == []

    written = (lab.result / "report.html").read_bytes()
    moved = shutil.copytree(lab.result, lab.directory / "elsewhere")
    lab.env.update(TZ="NZST-12", LC_ALL="de_DE.UTF-8")
    assert lab.run("report", moved, "-o", "-").stdout.encode() == written
    assert lab.run("report", lab.scenario).stdout == f"{lab.result}/report.html\n"


def test_a_failed_run_shows_why_and_hostile_text_stays_text(lab, show):
    (lab.artifacts / "text").write_bytes(HOSTILE.encode() + b"\x1b[31m\xff")
    lab.launch([{"copy": {"src": str(lab.artifacts / "text"), "dest": "/tmp/text"}},
                {"name": "Tolerated", "command": "false", "ignore_errors": True},
                {"name": "Secret", "shell": "echo hunter2; false", "no_log": True,
                 "ignore_errors": True},
                {"name": HOSTILE, "shell": "echo fine; cat /tmp/text >&2; exit 3"}],
               nodes=2, status=1)
    page = show(lab.result, fresh=False)
    assert page.get_text("#verdict h2") == "Failed in launch"
    assert page.map_elements(".failure summary") == [f"failed {HOSTILE} on node[0-1]",
                                                     "ignored Tolerated on node[0-1]",
                                                     "ignored Secret on node[0-1]"]
    assert "exit status 3" in page.get_text(".failure.bad")
    assert page.map_elements(".failure.bad pre")[-2:] == ["fine\n", HOSTILE + "\\x1b[31m\ufffd"]
    assert page.hover(".cross[data-tip]").startswith(HOSTILE)
    assert len(page.map_elements("script")) == 1 and page.map_elements("img") == []
    assert "hunter2" not in (lab.result / "report.html").read_text()


def test_a_killed_run_is_distinguished_from_one_that_continues(lab, show):
    lab.write(create_layers(cloud=1), workflow=[
        {"hosts": "cloud.*", "launch": [{"name": "Endless", "command": "sleep 600"}]}])
    lab.run("layers-services", lab.scenario, lab.artifacts)
    assert show(lab.result, fresh=False).get_text("#verdict h2") == "Succeeded so far"

    launch = lab.start("workflow", lab.scenario, "launch")
    wait_until(lambda: lab.read_events("task_started"), "the task")
    assert not (lab.result / "report.html").exists(), "it would still tell of a success"
    assert show(lab.result).get_text("#verdict h2") == "Unfinished: the record ends in launch"
    launch.send_signal(signal.SIGKILL)
    launch.wait()
    with open(lab.result / "events.jsonl", "a") as events:
        events.write('{"event": "task_res')
    page = show(lab.result)
    assert page.get_text("#verdict h2") == "Killed in launch"
    assert page.map_elements("#verdict li") == []
    assert page.hover(".bar.unfinished[data-tip]").startswith("Endless\nnode0: unfinished")

    lab.run("destroy", lab.scenario)
    assert show(lab.result, fresh=False).get_text("#verdict h2") == "Killed in launch"


def test_an_async_job_is_drawn_for_as_long_as_it_ran(lab, show):
    lab.launch([{"name": "Brief", "command": "sleep 0.2", "async": 60, "poll": 0, "register": "j"},
                {"name": "Endless", "command": "sleep 60", "async": 60, "poll": 0},
                {"async_status": {"jid": "{{ j.ansible_job_id }}"}, "register": "seen",
                 "until": "seen.finished", "retries": 600, "delay": 0.05}])
    brief, endless = lab.read_events("job_seen")
    assert (brief["rc"], "rc" in endless) == (0, False) and brief["seconds"] >= 0.2
    run = json.loads((lab.result / "run.json").read_text())
    launch, = (step for step in run["steps"] if step["step"] == "launch")
    launch["seconds"] -= 0.1  # as when a slow disk held up the step's start
    (lab.result / "run.json").write_text(json.dumps(run))
    page = show(lab.result)
    last_bar = page.map_elements(".bar.ok[data-tip]", "e.getBoundingClientRect().right")[-1]
    assert page.get_box(".phase.lit")["right"] > last_bar - 3
    lines = page.map_elements(".job[data-tip]", "[e.dataset.tip, e.getBoundingClientRect().right]")
    assert [tooltip.split("\n")[0] for tooltip, _ in lines] == ["Brief", "Endless"]
    assert lines[0][1] < lines[1][1]


def finalize_with(lab, script):
    lab.write(create_layers(cloud=1), workflow=[{"hosts": "cloud.*", "finalize": [
        {"shell": "cd {{ working_dir }} && " + script, "delegate_to": "localhost"}]}])
    return lab.deploy()


def test_a_report_that_tasks_saved_is_kept(lab):
    finalize_with(lab, "echo mine > report.html")
    assert "Succeeded" in (lab.result / "e2c-report.html").read_text()
    assert lab.run("report", lab.result).stdout == f"{lab.result}/e2c-report.html\n"
    assert (lab.result / "report.html").read_text() == "mine\n"


def test_a_report_that_cannot_be_written_leaves_the_outcome_alone(lab):
    completed = finalize_with(lab, "mkdir report.html e2c-report.html")
    assert "report.html: Is a directory" in completed.stderr
    assert json.loads((lab.result / "run.json").read_text())["status"] == "ok"
    assert not list(lab.result.glob("*.tmp"))
    assert "-o FILE" in lab.run("report", lab.result, status=1).stderr


def test_a_stubbed_run_never_passes_for_a_success(lab, show):
    lab.launch([{"command": "solver"}], flags=["--stub", "solver"])
    page = show(lab.result, fresh=False)
    assert page.get_text("#verdict.warning h2").startswith("Stubbed run")
    assert "instead of solver" in page.get_text("#verdict")


def test_links_that_were_not_probed_are_drawn_as_specified(lab, show):
    lab.write(create_layers(cloud=1, edge=3), {"networks": [
        {"src": "edge", "dst": "all", "delay": "7ms"},
        {"src": "edge[1]", "dst": "cloud", "rate": "1mbit"}]}, [])
    lab.deploy("--validate", "none")
    assert show(lab.result, fresh=False).map_elements(".link text") == [
        "asked 7 ms", "not measured", "among its nodes: asked 7 ms", "not measured",
        "asked 7 ms, 1 Mbit/s", "not measured"]


def test_an_older_directory_opens_in_light_and_dark(old_result, show):
    def brightness(selector, colour):
        value = page.map_elements(selector, f"getComputedStyle(e).{colour}")[0]
        return sum(map(int, re.findall(r"\d+", value))) / 3

    page = show(old_result)
    assert page.get_text("#verdict.good h2") == "Succeeded"
    assert "Not measured" in page.get_text("#resources")
    assert ["launch", "Time requests from edge to cloud", "succeeded", "785 ms", "785 ms",
            "node1"] in page.get_rows("#tasks")
    assert brightness("body", "backgroundColor") > 240 and brightness("text.title", "fill") < 60
    page = show(old_result, theme="dark", width=400)
    assert brightness("body", "backgroundColor") < 40 and brightness("text.title", "fill") > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_verdict_reports_the_walltime_and_earlier_mismatches(old_result, show):
    steps = json.loads((old_result / "run.json").read_text())["steps"]
    steps[2]["links"] = {"mismatch": 2}
    edit_json(old_result / "run.json", steps=steps)
    page = show(old_result)
    assert page.get_text("#verdict.warning h2") == "Succeeded, with 1 warning"
    assert "2 links not as specified" in page.get_text("#verdict li")
    steps[4]["status"] = "interrupted"
    edit_json(old_result / "run.json", steps=steps, status="failed", stopped_by="walltime")
    assert show(old_result).get_text("#verdict.bad h2") == "Stopped by the walltime in launch"


def test_damaged_files_are_named_and_the_rest_is_shown(lab, old_result, show):
    (old_result / "network-validate.yaml").write_text("links: [")
    (old_result / "results.csv").write_text("node\n")
    edit_json(old_result / "run.json", results_format=1)
    (old_result / "rdma-validate.yaml").write_text("format: 2")
    with open(old_result / "events.jsonl", "a") as events:
        events.write("\0\0\0\n")
    page = show(old_result)
    assert [text.split()[0] for text in page.map_elements("#verdict li")] == [
        "events.jsonl", "results.csv", "network-validate.yaml", "rdma-validate.yaml"]
    assert len(page.map_elements(".bar[data-tip]")) == 6
    assert str(lab.directory) not in (old_result / "report.html").read_text()


def test_bad_operands_are_rejected(lab, old_result):
    assert "has no result directory" in lab.run("report", lab.scenario, status=2).stderr
    assert "No such file" in lab.run("report", "nowhere", status=2).stderr
    assert "not a directory" in lab.run("report", old_result / "run.json", status=2).stderr
    assert "No such file" in lab.run("report", old_result, "-o", "no/such.html", status=1).stderr
    lab.run("report", old_result, "-o", "page.html")
    assert "Succeeded" in (lab.directory / "page.html").read_text()
    edit_json(old_result / "run.json", format=99)
    assert "newer e2c" in lab.run("report", old_result, status=2).stderr
    assert not (old_result / "report.html").exists()


def test_500_nodes_become_bands_with_named_outliers(lab, show):
    page = show(directories.write_large_run(lab.directory / "crowd"))
    assert page.map_elements("#verdict li") == [
        "Link mismatch from fog-1 to cloud-1: delay 9.3 ms where 5 ms was specified."]
    assert page.map_elements(".link.bad text") == ["asked 5 ms", "measured 9.3 ms ✗ mismatch"]
    assert page.map_elements(f"{get_chart_selector('Tasks by node')} .row") == [
        "cloud ×4", "fog ×16", "edge ×480", "edge-9", "edge-123"]
    bands = ["median of 500 nodes", "middle 80 %", "minimum to maximum"]
    events = ["1: edge -> fog cut", "2: edge -> fog healed"]
    for title, outliers in {"CPU busy": ["edge-123"], "Memory used": ["edge-77"],
                            "Network sent, eth0": []}.items():
        assert page.map_elements(f"{get_chart_selector(title)} .key") == bands + outliers + events
        assert len(page.map_elements(f"{get_chart_selector(title)} .data .line")) == 1 + len(
            outliers)
    median = re.search(r"median of 500 nodes: ([\d.]+) Mbit/s",
                       hover_chart(page, "Network sent, eth0", 1 / 3))
    assert float(median[1]) == pytest.approx(80, rel=0.03)

    marks = page.map_elements("svg:has(.badge)", """[...e.querySelectorAll('.badge, .phase.lit')]
                                            .map(mark => mark.getBoundingClientRect().x)""")
    assert len(marks) == 4 and len(marks[0]) == 3
    assert all(each == marks[0] for each in marks), "one time axis"


def test_charts_give_real_units_and_distinguish_absent_from_zero_and_from_gaps(lab, show):
    def sample(node, second):
        return {} if 40 < second < 60 else {
            ("cpu.busy", ""): second, ("memory.used", ""): 3 << 29, ("disk.read", "sda"): 0,
            ("network.sent", "eth0"): 12_500_000, ("network.sent", HOSTILE): 125}

    directory = lab.directory / "command"
    directories.write_command(directory, 100, status="failed", exit_status=7,
                              command=["solver", HOSTILE])
    directories.write_monitoring(directory, ["n1"], 100, 1, sample, warnings=[
        {"node": "n1", "kind": "memory", "text": "memory is about to run out"},
        {"node": "n1", "kind": "clock", "text": "the clock of n1 is uncertain"}])
    page = show(directory)
    assert page.get_text("#verdict h2") == "Failed with exit status 7"
    assert page.map_elements("#verdict li") == ["n1: memory is about to run out",
                                                "the clock of n1 is uncertain"]
    assert hover_chart(page, CPU, 0.25).split("\n")[-1] == "busy: 25 % of all cores"
    assert hover_chart(page, CPU, 0.5).split("\n")[-1] == "busy: no sample"
    assert page.map_elements(f"{get_chart_selector(CPU)} .data .line",
                             "e.getAttribute('d')")[0].count("m") == 2
    assert "used: 1.5 GiB" in hover_chart(page, MEMORY, 0.8)
    assert hover_chart(page, "Network traffic", 0.8).split("\n")[-2:] == [
        "eth0 sent: 100 Mbit/s", f"{HOSTILE} sent: 1 kbit/s"]
    assert page.hover("h1") is None
    assert page.map_elements("svg", "e.ariaLabel") == [CPU, MEMORY, "Network traffic"]
    assert "zero throughout: Disk read." in page.get_text("#resources")
    assert page.get_rows("#absent + div") == [["gpu", "no nvidia-smi", "n1"]]
    assert len(page.map_elements("script")) == 1 and page.map_elements("img") == []


def test_a_monitored_command_writes_its_report(lab, show):
    directory = lab.directory / "profile"
    lab.run("monitor", "-o", directory, "--period", "0.1", "--", "python3", "-c",
            "import time; kept = b'x' * (100 << 20); time.sleep(0.5)")
    page = show(directory, fresh=False)
    peak = json.loads((directory / "summary.json").read_text())["peak_rss_bytes"] / 2**20
    assert page.get_text("#verdict h2").startswith("Succeeded")
    assert f"{peak:.4g} MiB" in page.get_text(".facts")
    drawn = page.get_text(f"{get_chart_selector('Memory of the processes')} .peak")
    assert float(drawn.split()[1]) == pytest.approx(peak, rel=0.05)
    assert lab.run("report", directory, "-o", "-").stdout == (directory / "report.html").read_text()


def test_a_chart_is_saved_as_an_svg_that_stands_alone(lab, show):
    directory = lab.directory / "command"
    directories.write_command(directory, 10)
    directories.write_monitoring(directory, ["n1"], 10, 1,
                                 lambda _, second: {("cpu.busy", ""): second})
    page = show(directory)
    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(lab.home))
    page.map_elements(".save", "e.click()")
    saved = lab.home / "cpu-use-of-the-node.svg"
    wait_until(lambda: saved.exists() and saved.stat().st_size, "the download")
    topology_diagram = ElementTree.parse(saved).getroot()
    assert topology_diagram.tag == "{http://www.w3.org/2000/svg}svg"
    assert topology_diagram.find(".//*[@class='data']/*").get("stroke") == "rgb(0, 114, 178)"
    assert CPU in topology_diagram.itertext()


def test_a_killed_command_is_charted_to_its_last_whole_line(lab, show):
    directory = lab.directory / "command"
    directories.write_monitoring(directory, ["n1"], 30, 1,
                                 lambda _, second: {("cpu.busy", ""): second})
    (directory / "summary.json").write_text(json.dumps(
        {"format": 1, "status": "running", "command": ["solver"], "started": directories.START,
         "elapsed_s": 0.02, "cpu_s": 0, "nodes": {"n1": {"cpu_s": 0}}}))
    with open(directory / "monitoring-data/0.csv", "a") as samples:
        samples.write(f"{directories.START + 31},n1,cpu.busy,,99")
    page = show(directory)
    assert page.get_text("#verdict h2") == "Unfinished"
    assert page.map_elements(".facts dd") == ["30.0 s at least", "1 "]
    assert not page.map_elements("#totals")
    assert page.get_text(".peak") == "peak 30 % of all cores at 30.0 s"


def test_a_day_keeps_a_peak_of_one_second(lab, show):
    directory = lab.directory / "day"
    directories.write_command(directory, 86400)
    directories.write_monitoring(directory, ["n1"], 86400, 1, lambda _, second: {
        ("memory.used", ""): 10 << 30 if second == 43250 else 1 << 30})
    page = show(directory)
    assert page.get_text(".peak") == "peak 10 GiB at 12 h 00 min"
    assert "(1 GiB to 10 GiB)" in hover_chart(page, MEMORY, 43296 / 86400)
    assert page.get_box(".spread")["top"] == pytest.approx(
        min(page.map_elements(".grid", "e.getBoundingClientRect().top")), abs=1)


def test_a_busy_day_stays_under_10_mb(lab):
    chance = random.Random(1)
    run = directories.Run(lab.directory / "day", {"cloud.default": [f"node{n}" for n in range(6)]})
    run.step("launch")
    for number in range(1200):
        run.task(f"Round {number}", {node: 72 for node in run.nodes},
                 {"node3": {"status": "ignored", "stdout": "x" * 4000}} if number % 9 else {})
    metrics = {f"sensor.{n}": (f"Sensor {n}", "watts") for n in range(60)}
    directories.write_monitoring(run.directory, run.nodes[:1], 86400, 96, lambda *_: {
        (name, ""): chance.randrange(10**6) for name in metrics}, metrics)
    description = run.directory / "monitoring-data/monitoring.json"
    edit_json(description, nodes={node: {"file": "0.csv"} for node in run.nodes})
    page = lab.run("report", run.write(), "-o", "-").stdout
    assert 5_000_000 < len(page.encode()) < 10_000_000
    assert "Left out to keep this page small" in page


def test_hours_in_a_queue_stay_off_the_time_axis(lab, show):
    run = directories.Run(lab.directory / "queued", {f"layer{n}.s": [f"n{n}"] for n in range(12)})
    run.step("nodes", 20000)
    run.step("launch")
    run.task("Work", {node: 10 for node in run.nodes})
    page = show(run.write())
    assert "Time since the nodes were ready (s)" in page.get_text(
        get_chart_selector("Tasks by node"))
    assert page.get_box(".bar[data-tip]")["width"] > 880
    assert "other layers" in page.map_elements("#deployment text")


def test_a_sweep_writes_a_report_that_leads_to_its_runs(lab, show):
    lab.write(create_layers(cloud=1), workflow=[{"hosts": "cloud.*", "launch": [
        {"shell": "test {{ size }} != 2 && echo E2C_RESULT cost={{ size }}{{ tail }}"}]}],
        **{"e2c-sweep": {"grid": {"size": [1, 2, 3]}, "objective": {"minimize": "cost"}}})
    lab.run("sweep", lab.scenario, lab.artifacts, "--set", "tail=5", status=1)
    [directory] = lab.scenario.glob("sweep-*")
    page = show(directory, fresh=False, scripts=False)
    assert page.get_text("#verdict h2") == "1 of 3 runs failed"
    assert page.get_text("#best").startswith("The lowest cost is at size = 1 (point 1): 15,")
    assert "tail=5" in page.map_elements("#provenance dd")
    assert lab.run("report", lab.scenario).stdout == f"{directory}/report.html\n"
    [failed] = page.map_elements("#failures a", "e.getAttribute('href')")
    page = show((directory / failed).parent, fresh=False)
    assert page.get_text("#verdict h2") == "Failed in launch"
    assert "size = 2" in page.get_text("header")


def test_a_sweep_plots_intervals_and_names_the_best_and_the_failed(lab, show):
    def measure(values, repeat):
        if values == {"delay": "10ms", "codec": HOSTILE}:
            return "launch failed on node1"
        return {"speed": 100 - int(values["delay"][:-2]) * (values["codec"] == "a") * 2
                - (values["codec"] != "a") * 3 + repeat}

    points = [{"delay": f"{delay}ms", "codec": codec}
              for delay in (1, 10, 20) for codec in ("a", HOSTILE)]
    page = show(directories.write_sweep(lab.directory / "sweep", points, measure,
                                        objective={"goal": "maximize", "result": "speed"}))
    assert page.get_text("#verdict.bad h2") == "3 of 18 runs failed"
    assert page.get_text("#best") == ("The highest speed is at delay = 1ms, codec = a (point 1): "
                                      "100.0 ± 2.5 at 95 % confidence.")
    assert "not clearly ahead of points 2, 6" in page.get_text("#verdict")
    assert page.map_elements("svg", "e.ariaLabel") == ["speed against delay", "speed against codec"]
    assert page.get_rows("#failures") == [
        ["4", f"delay = 10ms, codec = {HOSTILE}", "3 of 3", "launch failed on node1"]]
    assert page.hover(".cross[data-tip]").endswith("3 runs failed")
    assert "speed: 82.0 ± 2.5" in page.hover(".point + .point .mean")

    first = get_chart_selector("speed against delay")
    bars = page.map_elements(f"{first} .point .interval", "e.getBBox().height")
    heights = page.map_elements(f"{first} .point.c0 .mean", "e.cy.baseVal.value")
    pixels_per_unit = (heights[1] - heights[0]) / 18
    assert bars == pytest.approx([2 * 2.484 * pixels_per_unit] * 5, rel=0.02)
    assert page.map_elements(f"{first} > .best", "e.cy.baseVal.value") == heights[:1]
    assert len(page.map_elements("script")) == 1 and page.map_elements("img") == []


def test_a_random_sweep_of_single_runs_has_no_lines_or_intervals(lab, show):
    chance = random.Random(1)
    points = [{"rate": f"{10 ** chance.uniform(0, 4):.0f}mbit", "size": chance.randrange(100)}
              for _ in range(40)]
    directory = directories.write_sweep(lab.directory / "sweep", points, lambda values, _: {
        "time": values["size"]}, repeats=1, objective={"goal": "minimize", "result": "cost"})
    (directory / "runs/002-1").mkdir(parents=True)
    directories.Run(directory / "runs/002-1",
                    {}).links(directories.create_link("a", "b", 5, 9, "mismatch"))
    page = show(directory)
    assert len(page.map_elements(".point")) == 80 and page.map_elements(".line, .interval") == []
    assert "rate (Mbit/s), log scale" in page.map_elements("svg text")
    assert "none gave a number for cost" in page.get_text("#verdict")
    assert page.get_text("#verdict li").startswith("Link mismatch at point 2 ")
