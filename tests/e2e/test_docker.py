"""service:docker, with Debian's engine and registry in one guest."""
import pytest
import yaml

from dockerlab import PASSWORD, USER, Image, copy_engine
from harness import requires_programs

PULLED = "127.0.0.1:5000/team/tool:1"
LOGIN = {"image": PULLED, "registry_username": USER, "registry_password": PASSWORD}
# Each deployment ends the last one's processes, so the registry starts with the engine.
INSTALL = """
set -e; cd %s
ln -sf $PWD/bin/* /usr/local/sbin/
cp -n lib/* /usr/lib/x86_64-linux-gnu/
rm /usr/local/sbin/dockerd
cat > /usr/local/sbin/dockerd <<END
#!/bin/sh
docker-registry serve $PWD/registry.yaml &
until ss -ltn | grep -q :5000; do sleep 0.2; done
exec $PWD/bin/dockerd "\\$@"
END
chmod +x /usr/local/sbin/dockerd
"""


def find_files_containing(directory, text):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("written, kept", [
    ("registry_password: s3cret  # note\n", "registry_password: (hidden)  # note\n"),
    ("registry_password: >-\n      s3cret\n      s3cret\n", "registry_password: (hidden)\n"),
    ("é: &word 's3cret'\n    more: {registry_password: *word}\n",
     "é: &word (hidden)\n    more: {registry_password: *word}\n"),
])
def test_results_do_not_hold_the_password(lab, written, kept):
    start = "environment: {local: {}}\nlayers:\n- name: a\n  services:\n  - name: Default\n    "
    lab.write(start + written, workflow="[]")
    lab.deploy()
    assert (lab.result / "inputs/layers_services.yaml").read_text() == start + kept
    assert not find_files_containing(lab.result, "s3cret")


def test_a_rehearsal_with_a_stub_shows_the_command(lab):
    service = {"name": "Horovod", "docker": True, "gpu": True, **LOGIN}
    lab.write({"environment": {"local": {}}, "layers": [{"name": "a", "services": [service]}]},
              workflow="[]")
    assert "is not really started" in lab.deploy("--stub", "docker").stderr
    started = (lab.result / "stub-calls.log").read_text().splitlines()[-1]
    assert "--network host" in started and "--gpus=all" in started and started.endswith(PULLED)


def deploy_service(lab, name, task=None, status=0, **keys):
    """Deploys one service on the kept guest. Returns what the task printed, or the log."""
    tasks = [{"shell": task or "true", "register": "said"}, {"debug": {"msg": "{{ said.stdout }}"}}]
    lab.write({"environment": {"vm": {}},
               "layers": [{"name": "a", "services": [{"name": name, **keys}]}]},
              workflow=[{"hosts": "a.*", "launch": tasks}])
    output = lab.deploy("--keep", status=status, timeout=900).stderr
    return output if status else lab.get_debug_output()[0].split()


def read_image_record(lab):
    (path,) = lab.result.glob("services/*/docker-*.yaml")
    return yaml.safe_load(path.read_text())["node0"]


def check_archive(lab):
    image = Image("loaded")
    image.save(lab.artifacts / "tool.tar", "tool:latest")
    inside = ('/busybox cat /note; echo; echo "$LABEL$name" | /busybox tr "\\n" _; echo; '
              "/busybox readlink /proc/self/ns/net")
    note, label, network, own_network, digest = deploy_service(
        lab, "Docker", f"docker exec {{{{ _self.container_name }}}} /busybox sh -c '{inside}'; "
        "readlink /proc/self/ns/net; echo {{ _self.image_digest }}",
        image="tool", image_archive="tool.tar", env={"LABEL": "a'b", "name": "c\nd'"})
    assert (note, label, network) == ("loaded", "a'bc_d'_", own_network)
    assert digest == read_image_record(lab)["digest"] == image.id


def check_errors(lab):
    assert "node0: cannot use GPUs" in deploy_service(lab, "Docker", status=1, image="tool",
                                                      gpu=True)
    output = deploy_service(lab, "Docker", status=1, **{**LOGIN, "registry_password": "wrong"})
    assert f"node0: cannot pull {PULLED}: the login failed" in output and "401" in output


def check_registry(lab, digest):
    output = deploy_service(
        lab, "Horovod", "docker exec {{ _self.container_name }} /busybox cat /note; echo;"
        "echo {{ _self.horovod1 }}; ls -A /dev/shm; grep -rs auth /root/.docker || true",
        docker=True, **LOGIN)
    assert output == ["pulled", "10.42.0.1"]
    assert read_image_record(lab)["digest"] == digest
    assert not find_files_containing(lab.result, "w0rd")
    assert not find_files_containing(lab.scenario / ".e2c", "w0rd")


@pytest.mark.guests
@requires_programs("qemu-system-x86_64", "modprobe", "busybox", "apt-get")
def test_images_start_on_a_real_engine(lab):
    copy_engine(lab.env["E2C_CACHE_DIR"], lab.artifacts)
    digest = Image("pulled").publish(lab.artifacts, "team/tool", "1")
    deploy_service(lab, "Default", INSTALL % lab.artifacts)
    check_archive(lab)
    check_errors(lab)
    check_registry(lab, digest)
