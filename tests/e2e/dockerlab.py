"""Debian's Docker engine and registry, and an image made of busybox, for a guest to use. The
packages are unpacked and never installed, since that would start their services on this machine."""
import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

PACKAGES = ["docker.io", "containerd", "runc", "docker-registry", "libdevmapper1.02.1"]
PROGRAMS = ["docker", "dockerd", "containerd", "containerd-shim-runc-v2", "runc", "docker-registry"]
USER, PASSWORD = "ann", "pa$$ 'w0rd-é"
HTPASSWD = "ann:$2b$04$b4JNslJMCD.D1JtjRQLNxO3B3DHnt7yN4CVM65OJ40CBkp2EBWXGm\n"
REGISTRY = """
version: 0.1
storage: {filesystem: {rootdirectory: %(directory)s/store}}
http: {addr: "127.0.0.1:5000"}
auth: {htpasswd: {realm: test, path: %(directory)s/htpasswd}}
"""


def download_engine(directory):
    """Creates directory/bin and directory/lib atomically."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as root, \
            tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
        subprocess.run(["apt-get", "-qq", "download", *PACKAGES], cwd=root, check=True)
        for package in Path(root).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
        search = f"{root}/usr/sbin:{root}/usr/bin"
        for part, files in {"bin": [shutil.which(name, path=search) for name in PROGRAMS],
                            "lib": Path(root).glob("**/libdevmapper.so.*")}.items():
            Path(temporary, "engine", part).mkdir(parents=True)
            for file in files:
                shutil.copy(file, Path(temporary, "engine", part))
        Path(temporary, "engine").rename(directory)


def copy_engine(cache, directory):
    retained = Path(cache) / "docker-engine"
    if not retained.exists():
        download_engine(retained)
    shutil.copytree(retained, directory, dirs_exist_ok=True)


def create_tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def compute_digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Image:
    """A static busybox whose command is a shell, as most base images have it."""

    def __init__(self, note):
        self.layer = create_tar({"busybox": Path(shutil.which("busybox")).read_bytes(),
                                 "note": note.encode()})
        self.config = json.dumps({
            "architecture": "amd64", "os": "linux", "config": {"Cmd": ["/busybox", "sh"]},
            "rootfs": {"type": "layers", "diff_ids": [compute_digest(self.layer)]}}).encode()
        self.id = compute_digest(self.config)

    def save(self, path, name):
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        path.write_bytes(create_tar({"manifest.json": json.dumps(manifest).encode(),
                                     "config.json": self.config, "layer.tar": self.layer}))

    def publish(self, directory, repository, tag):
        """Writes a registry's files and settings, and returns the manifest's digest."""
        def write(path, content):
            path = directory / "store/docker/registry/v2" / path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

        def add(content, links, kind):
            digest = compute_digest(content)
            write(f"blobs/sha256/{digest[7:9]}/{digest[7:]}/data", content)
            write(f"repositories/{repository}/{links}/sha256/{digest[7:]}/link", digest.encode())
            return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content),
                    "digest": digest}

        kind = "distribution.manifest.v2+json"
        digest = add(json.dumps({
            "schemaVersion": 2, "mediaType": f"application/vnd.docker.{kind}",
            "config": add(self.config, "_layers", "container.image.v1+json"),
            "layers": [add(gzip.compress(self.layer, 1), "_layers", "image.rootfs.diff.tar.gzip")],
        }).encode(), "_manifests/revisions", kind)["digest"]
        write(f"repositories/{repository}/_manifests/tags/{tag}/current/link", digest.encode())
        (directory / "htpasswd").write_text(HTPASSWD)
        (directory / "registry.yaml").write_text(REGISTRY % {"directory": directory})
        return digest
