"""The first program to run on a host. It fetches Kettle, installs what is missing, and serves.

It is sent as text, so it uses only the standard library, and a Python that is too old for Kettle
can still run it far enough to say so.
"""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

MARK = "kettle-host:"
"""Precedes each report, since a login may print anything before."""
REQUIREMENTS = (
    *("filelock>=3.12", "jinja2>=3.1", "ninja>=1.11", "numpy>=2.0"),
    *("psutil>=5.9", "pydantic>=2.8", "pyyaml>=6.0"),
)
_INSTALL_S = 900
_KEPT_S = 30 * 86400


def report(**facts: object) -> None:
    print("\n" + MARK + json.dumps(facts), flush=True)


def main(digest: str, size: int, silence_s: float) -> None:
    for name in (signal.SIGINT, signal.SIGALRM):
        signal.signal(name, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, _INSTALL_S)
    advice = "Name another with `python:` in hosts.yaml, or as ssh://box/path/to/python."
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"{sys.executable} is older than Python 3.11. {advice}")
    if sys.platform != "linux":
        sys.exit("a host must run Linux.")
    if not util.find_spec("torch"):
        sys.exit(f"{sys.executable} has no torch. {advice}")
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "kettle", "host")
    try:
        home.mkdir(parents=True, exist_ok=True)
        folders = [_code(home, digest, size, silence_s), *_packages(home)]
    except OSError as error:
        sys.exit(f"Kettle cannot be put into {home}: {error}. XDG_DATA_HOME moves that folder.")
    _prune(home, folders)
    # A login without a terminal has often activated neither Python's environment nor CUDA's.
    programs = [Path(sys.executable).parent, *os.get_exec_path(), folders[-1] / "bin"]
    os.environ["PATH"] = os.pathsep.join(map(str, [*programs, "/usr/local/cuda/bin"]))
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [*folders, *inherited]))
    server = ["-P", "-m", "harness.evaluate.hosts.server", str(silence_s)]
    os.execv(sys.executable, [sys.executable, *server])


def _code(home: Path, digest: str, size: int, silence_s: float) -> Path:
    folder = home / f"code-{digest}"
    report(wants_code=not folder.exists())
    if not folder.exists():
        archive = b""
        while len(archive) < size:
            signal.setitimer(signal.ITIMER_REAL, silence_s)
            archive += os.read(0, size - len(archive)) or sys.exit("the line was cut.")
            report()
        signal.setitimer(signal.ITIMER_REAL, _INSTALL_S)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(scratch, "draft"))
            _publish(Path(scratch, "draft"), folder)
    return folder


def _packages(home: Path) -> "list[Path]":
    """Install what this Python lacks into a folder of Kettle's own, and return any such folder."""
    if not (missing := list(filter(_is_missing, REQUIREMENTS))):
        return []
    folder = home / re.sub(r"[>=]", "", "-".join([str(sys.implementation.cache_tag), *missing]))
    if not folder.exists():
        report(note=f"installing {', '.join(missing)} into {folder}")
        uv = not util.find_spec("pip") and shutil.which("uv")  # its environments have no pip
        pip = [sys.executable, "-m", "pip", "install", "--no-user", "--disable-pip-version-check"]
        install = [uv, "pip", "install", "--python", sys.executable] if uv else pip
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            command = [*install, "--quiet", "--target", f"{scratch}/draft", *missing]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2)
            while process.poll() is None:
                report()
                time.sleep(0.2)
            if process.returncode:
                sys.exit(f"pip could not install {', '.join(missing)}. Install them there by hand.")
            _publish(Path(scratch, "draft"), folder)
    return [folder]


def _is_missing(requirement: str) -> bool:
    def numbers(version: str) -> "list[int]":
        return list(map(int, re.findall(r"\d+", version)[:2]))

    name, least = requirement.split(">=")
    try:
        return numbers(metadata.version(name)) < numbers(least)
    except metadata.PackageNotFoundError:
        return not (name == "ninja" and shutil.which(name))


def _publish(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # Otherwise a host that shares this disk came first.
            raise


def _prune(home: Path, in_use: "list[Path]") -> None:
    for folder in home.iterdir():
        with suppress(OSError):
            if folder in in_use:
                os.utime(folder)
            elif folder.stat().st_mtime < time.time() - _KEPT_S:
                shutil.rmtree(folder)
