"""Reads COMPSs's two files and logs in to each worker, as its master does before any task runs.

Usage: reach_workers.py PROJECT_XML RESOURCES_XML
"""
import subprocess
import sys
from xml.etree import ElementTree


def check_worker(worker: ElementTree.Element, resource: ElementTree.Element) -> str:
    name = worker.attrib["Name"]
    port = resource.findtext(".//SpawnerPort", "22")
    login = ["ssh", "-o", "BatchMode=yes", "-p", port, "-l", worker.findtext("User", ""), name]
    answer = subprocess.run([*login, "uname -n"], check=True, stdout=subprocess.PIPE, text=True)
    return (f"{name} answers as {answer.stdout.strip()}, with "
            f"{resource.findtext('Processor/ComputingUnits')} computing units and "
            f"{resource.findtext('Memory/Size')} GB")


def main(project: str, resources: str) -> None:
    offers = {node.attrib["Name"]: node for node in ElementTree.parse(resources).getroot()}
    for worker in ElementTree.parse(project).iter("ComputeNode"):
        print(check_worker(worker, offers[worker.attrib["Name"]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
