"""Inspects local and vm nodes, and what they leave on the machine."""
import os
import signal
from pathlib import Path

from harness import wait_until


def set_nodes_directory(lab, name="nodes"):
    """Creates a directory for the files of the lab's nodes, and returns it."""
    directory = lab.directory / name
    directory.mkdir()
    directory.chmod(0o1777)
    lab.env["E2C_NODES_DIR"] = str(directory)
    return directory


def run_on_layer(lab, layer, script, status=0, timeout=120):
    """Runs `script` on the only node of a kept `layer`, and returns its output."""
    return lab.run("exec", lab.scenario, f"{layer}.*", "--", "sh", "-ec", script,
                   status=status, timeout=timeout).stdout.strip()


def list_processes():
    """Maps the pid of each live process to (parent, command line)."""
    matches = {}
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (directory / "stat").read_text().rpartition(")")[2].split()[:2]
            words = (directory / "cmdline").read_bytes().decode(errors="replace").split("\0")
        except (OSError, ValueError):
            continue
        if state != "Z":
            matches[int(directory.name)] = (int(parent), " ".join(words))
    return matches


def list_supervised_processes(lab):
    """Maps pid to command line for the lab's supervisor, then all its descendants."""
    running = list_processes()
    mark = f"folder={lab.env['E2C_NODES_DIR']}/"
    marked = [pid for pid, (_, command) in running.items() if mark in command]
    members = [pid for pid in marked if running[pid][0] not in marked]
    for member in members:
        members.extend(pid for pid, (parent, _) in running.items() if parent == member)
    return {pid: running[pid][1] for pid in members}


def wait_for_node_command(lab, command):
    def look():
        members = list_supervised_processes(lab)
        return members if any(each.startswith(command) for each in members.values()) else None
    return wait_until(look, f"{command} to run on a node", seconds=120)


def kill_supervisor(lab):
    members = list_supervised_processes(lab)
    os.kill(next(iter(members)), signal.SIGKILL)
    wait_until(lambda: not members.keys() & list_processes().keys(), "the nodes to die with it")


def wait_until_nothing_is_left(lab, members):
    directory = Path(lab.env["E2C_NODES_DIR"])
    wait_until(lambda: not members.keys() & list_processes().keys(), "the nodes' processes to end")
    assert list(directory.iterdir()) == []
    assert str(directory) not in Path("/proc/self/mountinfo").read_text()
