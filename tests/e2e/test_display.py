"""The display: plain lines, and the live view on a terminal."""
import os
import pty
import re
import signal

import pytest

from flows import write_phases

ON_NODE_0 = "[ $(hostname) = node0 ]"
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def test_equal_results_fold_and_a_failure_reports_all_that_is_needed(lab):
    completed = lab.launch(f"""
        - debug: {{msg: same}}
        - name: Try it
          shell: if {ON_NODE_0}; then seq 100; printf 'bad \\033[2J\\377' >&2; exit 7; fi
        """, nodes=4, status=1)
    output = completed.stderr
    assert output.count("same") == 1 and "node[0-3]: same" in output
    assert "node[1-3] ok, node0 failed  Try it" in output
    assert re.search(r"workflow.yaml:4:\d+: error: task 'Try it' failed on node0 with exit code 7",
                     output)
    assert output.endswith(": launch failed on node0\n")
    assert "stdout | 100\n" in output and "stdout | 50\n" not in output
    assert r"stderr | bad \x1b[2J" in output and "\x1b" not in output
    assert os.path.exists(re.search(r"all output is in (.*)", output)[1] + "/node0.stdout")


def test_equal_failures_are_shown_once(lab):
    output = lab.launch([{"name": "t", "shell": "echo {{ item }} >&2; test {{ item }} = a",
                        "loop": ["a", "b"]}], nodes=3, status=1).stderr
    assert "failed on node[0-2] for item b with exit code 1" in output
    assert output.count("stderr | b") == 1


def test_verbose_labels_whole_lines(lab):
    output = lab.launch([{"name": "t", "shell": "printf ab; echo err >&2; printf 'c\\nlast'"}],
                        nodes=2, flags=["-v"]).stderr
    for line in ("node0 | abc", "node1 | abc", "node1 ! err", "node0 | last"):
        assert f"    {line}\n" in output


def test_plain_lines_name_the_slow_node_and_report_a_failure_meanwhile(lab):
    write_phases(lab, 3, launch=[{"name": "t", "shell": f"{ON_NODE_0} && sleep 600; false"}])
    process = lab.start("deploy", lab.scenario, lab.artifacts)
    assert any("error: task 't' failed on node" in line for line in process.stderr)
    assert any("waiting for node0, 2 of 3 done" in line for line in process.stderr)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_live_view_names_the_nodes_awaited(lab, no_color):
    write_phases(lab, 3, launch=[
        {"name": "Slow", "shell": f"if {ON_NODE_0}; then echo busy now; sleep 600; fi"}])
    lab.env.update(TERM="xterm", NO_COLOR=no_color)
    e2c_values, peer_values = pty.openpty()
    process = lab.start("deploy", lab.scenario, lab.artifacts, stderr=peer_values)
    os.close(peer_values)
    seen = b""
    while not (b"waiting for node0" in seen and b"node0: busy now" in seen
               and b"2 of 3 done" in seen):
        seen += os.read(e2c_values, 4096)
    process.send_signal(signal.SIGINT)
    while b" after " not in seen:
        seen += os.read(e2c_values, 4096)
    assert process.wait() == 130
    os.close(e2c_values)

    text = seen.decode(errors="replace")
    assert bool(COLOUR.search(text)) == (not no_color)
    assert text.count("\x1b[?7l") == text.count("\x1b[?7h") > 0
    lasting = COLOUR.sub("", text).rsplit("\x1b[J", 1)[1]
    assert "waiting" not in lasting and "interrupted after" in lasting
