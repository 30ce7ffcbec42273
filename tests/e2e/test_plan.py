"""Reading scenarios: both dialects, files as people save them, mistakes, and what plan shows."""
import re

import pytest

from harness import SHARED, create_layers, requires_shared

LAYERS = """\
environment:
  walltime: "01:00:00"
  g5k:
    cluster: nova
layers:
- name: Cloud
  services:
  - name: MasterWorker
    quantity: 2
- name: edge
  services:
  - name: Default
    quantity: 2
"""
NETWORK = """\
networks:
- src: edge
  dst: cloud.masterworker.1.master.1
  delay: "10ms"
  rate: "100mbit"
  loss: "0.1%"
"""


def list_ids(plan):
    return [name for node in plan["nodes"] for name in node["ids"]]


def list_links(plan):
    return {(link["src"], link["dst"]): (link["delay_us"], link["rate_bps"], link["loss_percent"])
            for link in plan["links"]}


def get_plan_error(lab, *flags):
    completed = lab.run("plan", lab.scenario, *flags, status=2)
    assert completed.stdout == ""
    return completed.stderr


@requires_shared
def test_the_compss_example_plans_unchanged(lab):
    lab.scenario = SHARED / "scenarios/compss-g5k"
    plan = lab.plan()
    assert list_ids(plan) == ["cloud.compss.1.master.1"] + [f"cloud.compss.1.worker.{n}"
                                                            for n in "123"]
    assert list_links(plan) == {("node0", f"node{n}"): (2000, 10**10, 0.1) for n in "123"}
    displayed = lab.run("plan", lab.scenario, "--tasks").stdout
    assert "2 ms, 10 Gbit/s, 0.1 % loss" in displayed
    assert "--workers node1,node2,node3" in displayed


def test_repeats_go_last_and_ids_count_by_position(lab):
    lab.write("""
        layers:
        - name: Fog
          services:
          - {name: Flink, repeat: 1, docker: true, quality: high}
          - {name: Kafka, servers: [a-1, a-2], roles: [brokers]}
        """)
    assert list_ids(lab.plan()) == ["fog.flink.1.1", "fog.kafka.2.1", "fog.kafka.2.2",
                                    "fog.flink.3.1"]
    assert "there is no plugin 'Flink'" in lab.run("plan", lab.scenario).stderr


def test_the_old_dialect_gives_the_same_plan(lab):
    lab.write(LAYERS, NETWORK)
    new = lab.plan()
    lab.write(LAYERS.replace("  g5k:\n    cluster", "  name: g5k\n  job_type: allow_classic_ssh\n"
                             "  cluster"), NETWORK.replace('"0.1%"', "0.1"))
    assert {**lab.plan(), "requests": new["requests"]} == new  # the job type differs
    assert {node["testbed"] for node in new["nodes"]} == {"g5k"}
    assert {node["testbed"] for node in lab.plan("--on", "local")["nodes"]} == {"local"}


SAVED = {
    "bom and crlf": lambda text: ("\ufeff---\n" + text).replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "unquoted": lambda text: text.replace('"', "").replace("01:00:00", "1:00:00").encode(),
    "quoted": lambda text: text.replace(": 2", ": '2'").encode(),
    "case and spaces": lambda text: text.replace("10ms", "10 MS").replace("mbit", " Mbit/s")
    .replace("src: edge", "src: EDGE").replace("dst: cloud.m", "dst: Cloud.M").encode(),
    "anchors": lambda text: text.replace("    quantity: 2\n-", "    <<: &two {quantity: 2}\n-")
    .replace("    quantity: 2", "    <<: *two").encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(lab, how):
    (lab.scenario / "layers_services.yml").write_bytes(SAVED[how](LAYERS))
    (lab.scenario / "network.yml").write_bytes(SAVED[how](NETWORK))
    plan = lab.plan()
    assert list_ids(plan) == ["cloud.masterworker.1.master.1", "cloud.masterworker.1.worker.1",
                              "edge.default.1.1", "edge.default.1.2"]
    assert list_links(plan) == {(src, "node0"): (10000, 10**8, 0.1) for src in ("node2", "node3")}


@pytest.mark.parametrize("network", [None, "", "networks:\n", "# none\n---\n", "networks: []"])
def test_no_network(lab, network):
    lab.write(create_layers(cloud=2), network)
    assert lab.plan()["links"] == []


def test_a_misnamed_network_file_is_not_silently_ignored(lab):
    lab.write(create_layers(cloud=2), networks=NETWORK)
    assert "rename it to network.yaml" in lab.run("plan", lab.scenario, status=2).stderr


@pytest.mark.parametrize("old, new, location, words", [
    ("quantity: 2\n-", "quantitiy: 2\n-", "layers_services.yaml:9:5", "did you mean 'quantity'"),
    ("quantity: 2\n-", "quantity: 0\n-", "layers_services.yaml:9:15", "an integer from 1"),
    ("quantity: 2\n-", "quantity: 2000000\n-", "layers_services.yaml:9:15", "limit of 100000"),
    ("quantity: 2\n-", "quantity: 900\n    repeat: 900\n-", "layers_services.yaml:8:5", "limit"),
    ("    quantity: 2\n-", "  quantity: 2\n-", "layers_services.yaml:9:3", "indentation"),
    ("g5k:", "gk5:", "layers_services.yaml:3:3", "did you mean 'g5k'"),
    ("walltime", "waltime", "layers_services.yaml:2:3", "did you mean 'walltime'"),
    ('"01:00:00"', "3600", "layers_services.yaml:2:13", "no unit"),
    ("layers:", "layer:", "layers_services.yaml:5:1", "did you mean 'layers'"),
    ("name: edge", "name: cloud", "layers_services.yaml:10:9", "already a layer"),
    ("name: Default", "name: Default\n    environment: vm", "yaml:13:18", "not declared"),
    ('"10ms"', "10", "network.yaml:4:10", "no unit"),
    ('"100mbit"', "1Gbps", "network.yaml:5:9", "1gbit for bits"),
    ('"0.1%"', "150", "network.yaml:6:9", "more than 100"),
    ("delay", "dealy", "network.yaml:4:3", "did you mean 'delay'"),
    ("src: edge", "src: egde", "network.yaml:2:8", "did you mean 'edge'"),
    ("master.1", "master.2", "network.yaml:3:8", "matches no node"),
    ("- src: edge\n ", "-", "network.yaml:2:3", "needs 'src'"),
    ("networks:", "events:", "network.yaml:2:3", "needs 'at'"),
])
def test_an_error_has_its_location_and_cause(lab, old, new, location, words):
    lab.write(LAYERS.replace(old, new), NETWORK.replace(old, new))
    output = get_plan_error(lab)
    assert f"{location}: error:" in output and words in output


def test_all_errors_are_reported_at_once(lab):
    lab.write(LAYERS.replace("walltime", "waltime") + "    quantity: 2\n",
              NETWORK.replace('"10ms"', "10").replace("edge", "fog"),
              "- hosts: cloud.masterworkr.*\n  launch: [{shell: 'true'}]\n")
    assert re.findall(r"(\w+\.yaml:\d+):\d+: error", get_plan_error(lab)) == [
        "layers_services.yaml:2", "layers_services.yaml:14", "network.yaml:2", "network.yaml:4",
        "workflow.yaml:1"]


def test_a_service_in_error_hides_no_other_error_and_causes_none(lab):
    lab.write(LAYERS.replace("quantity: 2\n-", "quantity: many\n-"),
              NETWORK.replace("edge", "fog").replace("master.1", "worker.7"))
    assert re.findall(r"(\w+\.yaml:\d+):\d+: error", get_plan_error(lab)) == [
        "layers_services.yaml:9", "network.yaml:2"]


def test_rules_merge_per_pair_over_the_defaults(lab):
    lab.write(create_layers(edge=1, fog=1, cloud=1), """
        networks:
        - {def_delay: 1ms, default_rate: 1gbit}
        - {src: edge, dst: fog, delay: 5ms, symmetric: true}
        - {src: fog, dst: cloud, delay: 20ms, loss: 1}
        - {src: fog, dst: [edge, cloud], rate: 10mbit}
        - {src: mist, dst: cloud, delay: 9ms, optional: true}
        """)
    assert list_links(lab.plan()) == {
        ("node0", "node1"): (5000, 10**9, 0), ("node0", "node2"): (1000, 10**9, 0),
        ("node1", "node0"): (5000, 10**7, 0), ("node1", "node2"): (20000, 10**7, 1),
        ("node2", "node0"): (1000, 10**9, 0), ("node2", "node1"): (1000, 10**9, 0)}
    assert list_links(lab.plan("--ignore-network-defaults")) == {
        ("node0", "node1"): (5000, 0, 0), ("node1", "node0"): (5000, 10**7, 0),
        ("node1", "node2"): (20000, 10**7, 1)}
    output = lab.run("plan", lab.scenario).stderr
    assert re.search(r"network.yaml:2:3: note: .*defaults", output)
    assert re.search(r"network.yaml:4:3: note: .*line 3.*node1.*E2Clab", output)


def test_every_link_field_and_events(lab):
    lab.write(create_layers(a=1, b=1), """
        networks:
        - {src: a, dst: b, delay: 9ms, jitter: 1ms, reorder: 5%, duplicate: 1, corrupt: 2,
           rate: 100gbit, queue: 50, rate_scope: shared, compensate: yes}
        events:
        - {at: 20s, src: a, dst: b, heal: true}
        - {at: 1.5s, src: a, dst: b, delay: 50ms}
        - {at: 10s, src: b, dst: a, cut: true, symmetric: true}
        """)
    plan = lab.plan()
    assert plan["links"] == [{
        "src": "node0", "dst": "node1", "delay_us": 9000, "jitter_us": 1000, "rate_bps": 10**11,
        "loss_percent": 0, "duplicate_percent": 1, "corrupt_percent": 2, "reorder_percent": 5,
        "queue_packets": 50, "rate_group": 1, "compensate": True}]
    assert [(event["at_us"], event["action"]) for event in plan["events"]] == [
        (1500000, "change"), (10000000, "cut"), (20000000, "heal")]


@pytest.mark.parametrize("fields, words, status", [
    ("symmetric: true", "shapes nothing", 0), ("rate_scope: shared", "without 'rate'", 0),
    ("delay: 1ms, symmetric: null", "'symmetric' is empty", 0),
    ("reorder: 1", "without 'delay'", 2), ("delay: 1ms, jitter: 2ms", "exceeds 'delay'", 2),
])
def test_a_rule_that_would_shape_otherwise_is_an_error_and_an_idle_one_a_warning(
        lab, fields, words, status):
    lab.write(create_layers(a=1, b=1), f"networks: [{{src: a, dst: b, {fields}}}]")
    assert words in lab.run("plan", lab.scenario, status=status).stderr


def test_a_cluster_without_a_testbed_does_not_run_on_local_nodes_implicitly(lab):
    lab.write(create_layers({"cluster": "parasilo"}, a=1))
    assert "no testbed" in lab.run("plan", lab.scenario, status=2).stderr
    assert len(lab.plan("--on", "local")["nodes"]) == 1


def test_a_dead_part_of_a_selector_is_named(lab):
    lab.write(create_layers(cloud=1, edge=1), workflow="- {hosts: 'cloud.*, egde.*', launch: []}")
    assert "did you mean 'edge.*'" in lab.run("plan", lab.scenario).stderr


def test_names_may_have_spaces_and_accents(lab):
    lab.write(create_layers(**{"Île de Ré": 1, "edge": 1}),
              "networks: [{src: 'ÎLE DE RÉ.*', dst: edge, delay: 1ms}]")
    plan = lab.plan()
    assert list_ids(plan)[0] == "île de ré.default.1.1"
    assert list(list_links(plan)) == [("node0", "node1")]


def test_host_names_wait_for_the_testbed(lab):
    lab.write(LAYERS, NETWORK.replace("edge", "nova-3.lyon.grid5000.fr"))
    assert "once the nodes are known" in lab.run("plan", lab.scenario).stderr
    assert "matches no node" in get_plan_error(lab, "--on", "local")


def test_what_is_not_implemented_is_named_and_does_not_stop_a_rehearsal(lab):
    lab.write("""
        environment: {iotlab: {cluster: saclay}, chameleonedge: {key_name: k}}
        provenance: {provider: g5k, cluster: nova, dataflow_spec: spec.py}
        layers:
        - name: edge
          services:
          - {name: Default, archi: "a8:at86rf231"}
          - {name: Default, environment: chameleonedge}
        """, workflow="""
        - hosts: edge.*
          depends_on: {service_selector: provenance_service, prefix: prov}
          launch: [{debug: {msg: "{{ prov.url }}"}}]
        """)
    output = lab.run("plan", lab.scenario).stderr
    for name in ("iotlab", "chameleonedge", "provenance"):
        assert re.search(f"warning: e2c does not implement.*'{name}'", output)
    lab.deploy("--on", "local")
    assert lab.get_debug_output("node1") == ["provenance.invalid"]


def test_configurations_are_rendered_and_checked(lab):
    lab.write(create_layers(cloud=1),
              workflow="- {hosts: cloud, launch: [{shell: 'run {{ env_n }}'}]}",
              workflow_env="small: {n: 1}\n10: {n: 10}\n")
    displayed = lab.run("plan", lab.scenario, "--tasks", "--app_conf", "small,10").stdout
    assert re.findall(r"run (\d+)", displayed) == ["1", "10"]
    stderr = lab.run("plan", lab.scenario, "--app-conf=smal", status=2).stderr
    assert "did you mean 'small'" in stderr


def test_a_large_plan_stays_short(lab):
    lab.write(create_layers(cloud=1, edge=9999), "networks: [{src: all, dst: edge, delay: 1ms}]")
    displayed = lab.run("plan", lab.scenario).stdout
    assert "edge.default.1.[1-9999]" in displayed and str(9999 * 9999) in displayed
    assert len(displayed) < 1000


def test_check_configuration(lab):
    lab.write(LAYERS, NETWORK, "[]")
    lab.run("check-configuration", lab.scenario)
    lab.write(network=NETWORK.replace('"10ms"', "10"))
    assert "network.yaml:4" in lab.run("check-configuration", lab.scenario, status=1).stderr
    lab.run("check-configuration", lab.scenario, "-c", "network", status=1)
    lab.run("check-configuration", lab.scenario, "-c", "layers-services")
    lab.run("check-configuration", lab.scenario, "-c", "lunch", status=2)


def test_init_writes_a_scenario_that_runs_and_never_overwrites(lab):
    lab.run("init", "--workflow-env")
    assert lab.run("plan", lab.scenario, lab.artifacts).stderr == ""
    lab.deploy("--app_conf", "french", "--validate", "none")
    assert (lab.result / "french/node2.txt").read_text().startswith("Bonjour from node2 to ")
    assert (lab.result / "results.csv").read_text().count(",round_trip_ms,") == 2
    assert "round_trip_ms" in (lab.result / "report.html").read_text()

    lab.write(network="mine")
    (lab.scenario / "layers_services.yaml").unlink()
    assert "exists already" in lab.run("init", status=2).stderr
    assert (lab.scenario / "network.yaml").read_text() == "mine"
    assert not (lab.scenario / "layers_services.yaml").exists()


def test_edit_opens_the_file_and_checks_the_outcome(lab):
    lab.write(LAYERS, NETWORK)
    lab.env["EDITOR"] = "sed -i s/10ms/10/"
    assert "no unit" in lab.run("edit", lab.scenario, "network").stderr
    lab.env["EDITOR"] = "echo"
    assert lab.run("edit", lab.scenario, input="3\n").stdout.endswith("/workflow.yaml\n")
