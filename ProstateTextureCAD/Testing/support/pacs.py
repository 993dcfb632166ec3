"""Real DICOM peers on loopback: Orthanc, DCMTK's tools, and our own service as a process."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from pydicom import dcmread

TIMEOUT_SECONDS = 180
# pynetdicom installs commands with the same names as DCMTK's, beside the interpreter.
DCMTK_DIRECTORY = os.path.dirname(shutil.which("dcmsend") or "")  # noqa: PTH120
ORTHANC = shutil.which("Orthanc", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
requires_peers = pytest.mark.skipif(
    not (sys.platform == "linux" and DCMTK_DIRECTORY and ORTHANC and shutil.which("cc")),
    reason="needs Linux with DCMTK, Orthanc and a C compiler",
)

# Orthanc and storescp have no option for their address, so a preloaded library confines them.
_LOOPBACK_BIND_SOURCE = """
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int descriptor, const struct sockaddr *address, socklen_t length) {
    struct sockaddr_storage copy = {0};
    __builtin_memcpy(&copy, address, length);
    if (copy.ss_family == AF_INET)
        ((struct sockaddr_in *)&copy)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (copy.ss_family == AF_INET6)
        ((struct sockaddr_in6 *)&copy)->sin6_addr = in6addr_loopback;
    return syscall(SYS_bind, descriptor, &copy, length);
}
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(predicate):
    """Poll until `predicate()` is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.05)
    return value


def is_listening_on_loopback(port):
    return f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def run_dcmtk(tool, *arguments):
    command = [f"{DCMTK_DIRECTORY}/{tool}", *map(str, arguments)]
    environment = os.environ | {"TCP_NODELAY": "1"}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


def store_files(port, files, *options):
    """Send files with DCMTK's storescu, and return whether every one was acknowledged."""
    arguments = ["-aec", "PROSTATE_CAD", "--required", *options, "127.0.0.1", port, *files]
    return run_dcmtk("storescu", *arguments).returncode == 0


def create_certificate(directory, name):
    """Create a self-signed certificate for 127.0.0.1; return its path and its key's."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


@contextmanager
def run_process(command, log_path, **environment):
    with log_path.open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | environment, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(TIMEOUT_SECONDS)


@contextmanager
def run_peer(command, directory, *ports):
    """Run a server that listens on `ports` of the loopback interface alone."""
    library, log_path = directory / "loopback_bind.so", directory / "log.txt"
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(compiler, input=_LOOPBACK_BIND_SOURCE, text=True, check=True)
    with run_process(command, log_path, LD_PRELOAD=str(library), TCP_NODELAY="1") as process:
        wait_until(lambda: process.poll() is not None or all(map(is_listening_on_loopback, ports)))
        assert process.poll() is None, log_path.read_text()
        yield


@contextmanager
def run_storescp(directory, *options):
    """Run DCMTK's storescp, which writes to `directory/received`; yield its destination."""
    port, received = find_free_port(), directory / "received"
    received.mkdir(parents=True)
    command = [f"{DCMTK_DIRECTORY}/storescp", "--output-directory", received, *options, port]
    with run_peer(command, directory, port):
        yield f"STORESCP@127.0.0.1:{port}"


@contextmanager
def run_service(output_directory, log_path, *options):
    """Run `prostate-cad serve`; yield its process and its port."""
    command = [sys.executable, "-m", "prostate_cad", "serve", "--out", output_directory]
    with run_process([*command, "--port", 0, *options], log_path) as process:

        def read_port():
            assert process.poll() is None, log_path.read_text()
            return re.search(r"Listening .* port (\d+)", log_path.read_text())

        yield process, int(wait_until(read_port)[1])


class Orthanc:
    """A PACS that listens only while `run` is entered, and keeps its data between runs."""

    def __init__(self, directory, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.port, self._http_port = find_free_port(), find_free_port()
        self.destination = f"PACS@127.0.0.1:{self.port}"
        self._directory = directory
        self._settings = {
            **dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(directory)),
            "DicomAet": "PACS",
            "DicomCheckCalledAet": True,
            "DicomPort": self.port,
            "HttpPort": self._http_port,
            "RemoteAccessAllowed": False,
            "SyncStorageArea": False,
            **settings,
        }

    @contextmanager
    def run(self):
        (path := self._directory / "orthanc.json").write_text(json.dumps(self._settings))
        with run_peer([ORTHANC, path], self._directory, self.port, self._http_port):
            yield self

    def request(self, path, body=None, method=None):
        """Call the REST API, and return the response's bytes."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"http://127.0.0.1:{self._http_port}{path}", data, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as response:
            return response.read()

    def list_resources(self, level):
        return json.loads(self.request(f"/{level}?expand"))

    def list_instance_uids(self):
        return {
            each["MainDicomTags"]["SOPInstanceUID"] for each in self.list_resources("instances")
        }

    def forward_all(self, port):
        """Send everything that it stores to our service, as a routing rule would."""
        self.request("/modalities/cad", ["PROSTATE_CAD", "127.0.0.1", port], "PUT")
        self.request("/modalities/cad/store", json.loads(self.request("/studies")))


def read_instance_uids(result_directory, include_targets=False):
    """Return the UIDs of a result's DICOM objects."""
    paths = (result_directory / "dicom").rglob("*.dcm")
    return {
        dcmread(path, stop_before_pixels=True).SOPInstanceUID
        for path in paths
        if include_targets or path.name != "rtstruct.dcm"
    }
