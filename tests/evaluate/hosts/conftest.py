"""A client that has neither torch nor Triton, and hosts that ssh and Modal reach on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
import venv
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests import loopback_sshd
from tests.evaluate.hosts.processes import MARK, kill_marked, wait_until
from tests.fake_gpu import FakeGpu
from tests.in_process import Result
from tests.paths import ROOT

# On a host it puts the fake GPU into Kettle's server, which then has no use for torch.
SITE = """
import os, sys
if "harness.evaluate.hosts.server" in sys.orig_argv and os.path.exists({flag!r}):
    from pathlib import Path
    from harness.evaluate.process import fork_server
    from tests.fake_gpu import FakeGpu
    fork_server.start = lambda: None
    FakeGpu(Path({log!r}), pause_s=0.05).install(setattr)
"""


class Relay:
    """Passes connections on to a port, until it is cut: then it swallows all, and closes none."""

    def __init__(self, port):
        self.is_cut, self._far_port = False, port
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for one in self._sockets:
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._sockets[0].accept()[0]
                far = socket.create_connection(("127.0.0.1", self._far_port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.is_cut:
                    sink.sendall(data)
        with suppress(OSError):
            if not self.is_cut:
                sink.shutdown(socket.SHUT_WR)


class Setup:
    """A workspace with a light client, and the folder and variables of its hosts."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        self.home, self.away = folder / "home", folder / "a host's folder"
        for one in (self.home, self.away / "site", folder / "bin"):
            one.mkdir(parents=True)
        self.gpu = FakeGpu(folder / "trials.log")
        self.gpu.log.touch()
        self.fake_flag = folder / "has-fake-gpu"
        self.fake_flag.touch()
        site = SITE.format(flag=str(self.fake_flag), log=str(self.gpu.log))
        (self.away / "site/sitecustomize.py").write_text(site)
        (self.away / "site/tests").symlink_to(ROOT / "tests")
        self.host_env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "PYTHONPATH": str(self.away / "site"),
            "XDG_DATA_HOME": str(self.away),
            "CUDA_VISIBLE_DEVICES": "0",
            MARK: str(self.away),
        }
        self.env = {name: x for name, x in os.environ.items() if not name.startswith("MODAL_")}
        self.env |= {
            "PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            "XDG_STATE_HOME": str(folder / "state"),
            "MODAL_CONFIG_PATH": str(folder / "modal.toml"),
            "NO_PROXY": "127.0.0.1",
            MARK: str(self.home),
        }
        self.env.pop("KETTLE_ON", None)
        self.address = self.relay = self.modal = None

    def configure(self, **settings):
        """Write hosts.yaml, in which the host under test is called `box`."""
        hosts = {"box": {"address": self.address, **settings}}
        (self.home / "hosts.yaml").write_text(yaml.safe_dump({"hosts": hosts}))

    def start(self, *arguments):
        command, pipe = [self.python, "-m", "harness", *map(str, arguments)], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.home, env=self.env, stdout=pipe, stderr=pipe, text=True
        )

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=180)
        return Result(process.returncode, stdout, stderr)

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def ledger(self):
        files = sorted((self.home / "results/runs").glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture(scope="session")
def light_python(tmp_path_factory):
    """A Python with every package of this one but torch and Triton."""
    venv.create(folder := tmp_path_factory.mktemp("light"), symlinks=True)
    [site] = folder.glob("lib/python*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("torch", "triton", "functorch", "borrowed.pth")):
            (site / package.name).symlink_to(package)
    (folder / "bin/ruff").symlink_to(Path(sys.executable).with_name("ruff"))
    return folder / "bin/python"


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    """The folder of an sshd on loopback."""
    if started := os.environ.get("KETTLE_TEST_SSHD"):
        yield Path(started)
        return
    if not loopback_sshd.SSHD:
        pytest.skip("needs sshd")
    server = subprocess.Popen(loopback_sshd.prepare(folder := tmp_path_factory.mktemp("sshd")))
    wait_until(lambda: (log := folder / "log").exists() and "listening" in log.read_text())
    yield folder
    server.terminate()
    server.wait()


@pytest.fixture
def setup(tmp_path, light_python):
    yield (made := Setup(tmp_path, light_python))
    kill_marked(tmp_path)
    for server in filter(None, [made.relay, made.modal]):
        server.close()


@pytest.fixture
def over_ssh(setup, sshd):
    setup.relay = Relay(int((sshd / "port").read_text()))
    settings = setup.folder / "ssh_config"
    settings.write_text(loopback_sshd.client_settings(sshd, setup.relay.port))
    # ssh takes its settings from the user's real home, whatever HOME says.
    ssh = f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{settings}" "$@"\n'
    write_script(setup.folder / "bin/ssh", ssh)
    variables = "".join(f'export {name}="{value}"\n' for name, value in setup.host_env.items())
    python = f'#!/bin/sh\necho Welcome\n{variables}exec {sys.executable} "$@"\n'
    write_script(setup.away / "python $0", python)
    setup.address = f"ssh://127.0.0.1{setup.away}/python $0"
    setup.configure()
    return setup


@pytest.fixture
def on_modal(setup):
    pytest.importorskip("modal")
    from tests.evaluate.hosts import fake_modal

    setup.modal = fake_modal.FakeModal(setup.away, setup.host_env)
    setup.relay = Relay(setup.modal.port)
    setup.modal.router_port = setup.relay.port
    setup.env |= {
        "MODAL_SERVER_URL": f"http://127.0.0.1:{setup.relay.port}",
        "MODAL_TOKEN_ID": fake_modal.TOKEN_ID,
        "MODAL_TOKEN_SECRET": fake_modal.TOKEN_SECRET,
    }
    setup.address = "modal"
    setup.configure()
    return setup


@pytest.fixture(params=["over_ssh", "on_modal"])
def remote(request):
    return request.getfixturevalue(request.param)
