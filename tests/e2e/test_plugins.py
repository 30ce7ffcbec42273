"""Service plugins: finding them, their parameters, the sandbox, and their work on nodes."""
import json
import textwrap

import pytest

BROKER = """
    return {
      params = {
        port = { type = "integer", default = 5555, max = 65535, help = "where it listens" },
        mode = { type = "string", choices = { "push", "pull" } },
      },
      assign = function(service)
        local broker, consumers = service.hosts[1], { table.unpack(service.hosts, 2) }
        service:register{ sub_service = "Broker", hosts = { broker }, port = service.params.port,
                          extra = { { consumers = #consumers, tag = service.metadata.tag } } }
        service:register{ sub_service = "consumer", hosts = consumers }
        service:register{ sub_service = "any", extra = { [2] = { peers = { broker.name } } } }
      end,
      deploy = function(service)
        local results = service:run(service.hosts, "uname -n; echo $WORD > /tmp/word",
                                    { env = { WORD = service.env.word } })
        local tried = service:run(service.hosts[1], { "sh", "-c", "exit 3" }, { check = false })
        service.remembered = results[2].stdout:match("%S+") .. " " .. tried[1].rc
      end,
      finalize = function(service) service:log("remembered " .. service.remembered) end,
    }
"""


def write_plugin(lab, source, keys="", workflow=None):
    (lab.scenario / "Mine.lua").write_text(textwrap.dedent(source).lstrip("\n"))
    lab.write(f"layers:\n- name: cloud\n  services:\n  - name: Mine\n    quantity: 2\n    {keys}\n",
              workflow=workflow)


def create_naming_plugin(word):
    return f'return {{ assign = function(s) s:register{{ sub_service = "{word}" }} end }}'


def test_a_plugin_gives_roles_and_works_on_nodes(lab):
    write_plugin(lab, BROKER, "port: '81'\n    tag: x\n    env: {word: hello}", """
        - hosts: cloud.mine.*.broker.*
          launch:
          - {shell: cat /tmp/word, register: word}
          - debug: {msg: "{{ word.stdout }} {{ _self.consumers }} {{ _self.tag }}"}
          - debug: {msg: "{{ _self.url == _self.__address__ ~ ':81' }}"}
        - hosts: cloud.mine.*.any.2
          launch: [{debug: {msg: "{{ _self.peers[0] }} {{ _self._id }}"}}]
        """)
    assert [node["ids"] for node in lab.plan()["nodes"]] == [
        ["cloud.mine.1.broker.1", "cloud.mine.1.any.1"],
        ["cloud.mine.1.consumer.1", "cloud.mine.1.any.2"]]
    assert "cloud.mine.1: remembered node1 3" in lab.deploy().stderr
    assert list(map(str, lab.get_debug_output())) == ["hello 1 x", "True"]
    assert lab.get_debug_output("node1") == ["node0 1_1_2"]


def test_a_failing_command_stops_the_deployment(lab):
    write_plugin(lab, """
        return { deploy = function(service)
          service:run(service.hosts, "test $(uname -n) = node0 || { echo no room >&2; exit 4; }")
        end }
        """, workflow="- {hosts: all, launch: [{debug: {msg: launched}}]}")
    output = lab.deploy(status=1).stderr
    assert "Mine.lua:2" in output and "failed on node1 with exit code 4: no room" in output
    assert lab.get_debug_output() == []


def test_ids_may_not_change_on_real_nodes(lab):
    write_plugin(lab, 'return { assign = function(s) s:register{ sub_service = '
                 's.hosts[1].placeholder and "a" or "b" } end }')
    completed = lab.deploy(status=None)
    assert completed.returncode != 0 and "'cloud.mine.1.a.1' only when planning" in completed.stderr


@pytest.mark.parametrize("keys, words", [
    ("port: many", "yaml:6:11: error: 'port' of Mine must be an integer"),
    ("port: 70000", "at most 65535"),
    ("mode: both", "one of push, pull"),
])
def test_parameters_are_checked_in_place(lab, keys, words):
    write_plugin(lab, BROKER, keys)
    assert words in lab.run("plan", lab.scenario, status=2).stderr


@pytest.mark.parametrize("line, words", [
    ("local x = = 1", "unexpected symbol"),
    ("error('too few')", "too few"),
    ("os.exit(0)", "no os or io"),
    ("io.open('notes')", "no os or io"),
    ("load('return 1')", "global 'load'"),
    ("while true do pcall(function() while true do end end) end", "endless loop"),
    ("while true do pcall(service.run, service, {}, 'true') end", "20000 calls to the nodes"),
    ("require('socket')", "no library 'socket'"),
    ("service:fail('too many', 'take fewer')", "take fewer"),
    ("service:set_vars(service.hosts, { a = 1 })", "register it first"),
    ("service:enable_ssh(service.hosts)", "move it to deploy"),
    ("local t = {} for i = 1, 1000 do t[i] = ('x'):rep(1024):rep(16384) end", "MiB of memory"),
    ("service:run(service.hosts, 'true')", "move it to deploy"),
    ("service.register{}", "with a colon"),
    ("service:register{ host = service.hosts }", "no option 'host'"),
    ("service:register{ hosts = { { name = 'other' } } }", "not one of service.hosts"),
    ("service:register{ extra = { size = 1 } }", "one table for each"),
    ("local t = {} t.t = t service:register{ extra = { t } }", "contains itself"),
    ("service:register() service:register()", "already registered"),
])
def test_errors_give_the_plugins_line(lab, line, words):
    write_plugin(lab, f"return {{\n  assign = function(service)\n    {line}\n  end,\n}}")
    output = lab.run("plan", lab.scenario, status=2).stderr
    assert "Mine.lua:3: error:" in output and words in output


@pytest.mark.parametrize("source, words", [
    ("local plugin = {}", "returning a table"),
    ("return {\n  asign = function() end }", "Mine.lua:2: error: a plugin has no member 'asign'"),
    ("return { params = {\n  n = { type = 'int' } } }", "Mine.lua:2: error: the parameter 'n'"),
    ("return {\n  vars = { 1 } }", "Mine.lua:2: error: 'vars' must list names"),
    ("return { params = { n = { required = true } } }", "yaml:4:5: error: Mine needs the key 'n'"),
])
def test_a_malformed_plugin_is_rejected(lab, source, words):
    write_plugin(lab, source)
    assert words in lab.run("plan", lab.scenario, status=2).stderr


def test_the_search_order(lab):
    lab.write("layers: [{name: c, services: [{name: COMPSs}]}]")
    lab.env["E2C_SERVICES_PATH"] = f"{lab.directory}/none:{lab.artifacts}"
    assert lab.plan()["nodes"][0]["ids"] == ["c.compss.1.master.1"]
    for word, directory in [("installed", lab.home / ".local/share/e2c/services"),
                            ("path", lab.artifacts), ("services", lab.scenario / "services"),
                            ("scenario", lab.scenario)]:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "COMPSs.lua").write_text(create_naming_plugin(word))
        assert lab.plan()["nodes"][0]["ids"] == [f"c.compss.1.{word}.1"]


def test_a_python_plugin_points_to_the_porting_guide(lab):
    write_plugin(lab, create_naming_plugin("ported"))
    (lab.scenario / "Mine.py").write_text("class Mine: pass\n")
    lab.plan()
    (lab.scenario / "Mine.lua").unlink()
    assert "docs/plugins.md" in lab.run("plan", lab.scenario, status=2).stderr
    assert "docs/plugins.md" in lab.run("services", "add", "scenario/Mine.py", status=2).stderr


def test_services_are_added_listed_and_removed(lab):
    lab.write("layers: [{name: c, services: [{name: Mine}]}]")
    file = lab.directory / "Mine.lua"
    for flag, expected in (("--link", "edited"), ("--copy", "added")):
        file.write_text(create_naming_plugin("added"))
        lab.run("services", "add", file, flag)
        file.write_text(create_naming_plugin("edited"))
        assert lab.plan()["nodes"][0]["ids"] == [f"c.mine.1.{expected}.1"]
    file.write_text("return 1")
    lab.run("services", "add", file, status=2)
    listed = [line.split()[:2] for line in lab.run("services", "list").stdout.splitlines()]
    assert ["Mine", "installed"] in listed and ["Default", "built-in"] in listed

    lab.run("services", "remove", "Mine")
    assert "Mine" not in lab.run("services", "list").stdout and file.exists()
    assert "built in" in lab.run("services", "remove", "Default", status=2).stderr


def test_a_plugin_is_stopped_inside_one_library_call(lab):
    write_plugin(lab, """
        return { assign = function()
          pcall(string.find, ("a"):rep(200), ("a*"):rep(30) .. "b")
        end }""")
    output = lab.run("plan", lab.scenario, status=2, timeout=600).stderr
    assert "Mine.lua:2: error:" in output and "of processor time" in output


def test_a_new_plugin_works_and_is_shown(lab):
    assert "lua-types/e2c.lua" in lab.run("services", "new", "Broker", lab.scenario).stderr
    assert "---@class e2c.Service" in (lab.scenario / "lua-types/e2c.lua").read_text()
    lab.write("layers: [{name: c, services: [{name: Broker, quantity: 2}]}]",
              workflow="[{hosts: c.*.server.*, launch: [{debug: {msg: '{{ _self.cores > 0 }}'}}]}]")
    assert "warning" not in lab.deploy("--on", "local").stderr
    assert list(map(str, lab.get_debug_output())) == ["True"]

    displayed = lab.run("services", "show", "Broker", lab.scenario).stdout
    assert "integer from 1 to 65535" in displayed and "_self.cores" in displayed
    source = (lab.scenario / "Broker.lua").read_text()
    assert lab.run("services", "show", "Broker", lab.scenario, "--source").stdout == source
    assert "exists already" in lab.run("services", "new", "Broker", lab.scenario, status=2).stderr
    assert "cannot name" in lab.run("services", "new", "../Up", status=2).stderr
    assert "'COMPSs'?" in lab.run("services", "show", "COMPS", status=2).stderr


def test_every_built_in_plugin_describes_itself(lab):
    for listed in json.loads(lab.run("services", "list", "--json").stdout):
        displayed = json.loads(lab.run("services", "show", listed["name"], "--json").stdout)
        assert displayed["summary"] and "assign" in displayed["hooks"]
