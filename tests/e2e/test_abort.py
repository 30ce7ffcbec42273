"""abort_on_failure."""
import json


def get_results(lab, task=0):
    first = sorted({event["task"] for event in lab.read_events("task_result")})[task]
    return {event["node"]: event for event in lab.read_events("task_result")
            if event["task"] == first}


def test_a_failure_kills_the_others_and_keeps_their_output(lab):
    lab.launch("""
        - block:
            - shell: |
                echo "{{ inventory_hostname }} began"; echo $$ > /tmp/pid
                [ {{ inventory_hostname }} != node0 ] || exit 7
                exec sleep 600
              abort_on_failure: true
              register: run
          always:
            - shell: while kill -0 $(cat /tmp/pid); do sleep 0.05; done
            - debug: {msg: "{{ run.aborted | default(false) }}"}
        - debug: {msg: not reached}
        """, nodes=3, status=1, timeout=60)
    ran = get_results(lab)
    assert ran["node0"]["rc"] == 7
    for node in ("node1", "node2"):
        assert ran[node]["status"] == "failed" and "rc" not in ran[node]
        assert ran[node]["msg"] == "stopped because the task failed on node0"
        assert (lab.result / ran[node]["stdout_file"]).read_text() == f"{node} began\n"
        assert str(lab.get_debug_output(node)).lower().count("true") == 1
    assert "not reached" not in json.dumps(lab.read_events("task_result"))


def test_a_loop_ends_at_its_failed_item_and_throttled_nodes_never_start(lab):
    lab.launch("""
        - shell: echo {{ item }}; exit 1
          loop: [a, b]
          throttle: 1
          abort_on_failure: true
        """, nodes=2, status=1)
    ran = get_results(lab)
    assert [item["item"] for item in ran["node0"]["items"]] == ["a"]
    assert "items" not in ran["node1"] and "node0" in ran["node1"]["msg"]


def test_an_ignored_failure_stops_nothing(lab):
    lab.launch("""
        - shell: '[ {{ inventory_hostname }} = node1 ] && sleep 1.5'
          abort_on_failure: true
          ignore_errors: true
        """, nodes=2)
    assert [get_results(lab)[node]["status"]
            for node in ("node0", "node1")] == ["ignored", "changed"]
