"""The far end of the fork server, and of each `Worker` that is forked from it."""

import faulthandler
import gc
import json
import os
import pickle
import pkgutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from typing import NoReturn

from harness.evaluate.process import terminal
from harness.evaluate.process.environment import STAYS_WARM
from harness.evaluate.process.supervisor import fork_worker

_IMPORTED_AHEAD = (
    "harness.evaluate.runner.service",
    "harness.evaluate.judge.service",
    "harness.offtarget.triton.hook",
)
_FOR_EXTENSIONS = ("setuptools.command.build_ext", "torch.utils.hipify.hipify_python")
"""torch's builder takes most of a second over these. A warm host pays that only once."""


def main(descriptor: int) -> None:
    """Fork a worker for each order, until the command closes its end."""
    gc.disable()  # importing torch makes much and frees nothing
    with suppress(Exception):  # A worker will meet the same error, and can report it.
        for name in _IMPORTED_AHEAD + _FOR_EXTENSIONS * (STAYS_WARM in os.environ):
            import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(orders, 16, 3)[1]:
        if os.fork() == 0:
            orders.close()
            _become_worker(*descriptors)
        for passed_on in descriptors:
            os.close(passed_on)
    os._exit(0)  # Python's own way out takes torch most of a second.


def _become_worker(channel: int, lifeline: int, output: int) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(channel, False)
        _serve(socket.socket(fileno=channel), lifeline)
    finally:
        os._exit(1)


def _serve(channel: socket.socket, lifeline: int) -> None:
    # Bound now, since a submission may replace what is in a module.
    load, dumps, cpu_s = pickle.load, json.dumps, time.process_time
    served, requests = None, channel.makefile("rb")
    _move_to(*load(requests))
    fork_worker(lifeline, channel.fileno())
    faulthandler.enable()
    process = os.getpid()

    def read_line() -> str:
        channel.sendall(b'{"asks": true}\n')
        return load(requests)

    terminal.read_line = read_line
    while requests.peek(1):
        method, args, kwargs = load(requests)
        try:
            if served is None:
                served, result = pkgutil.resolve_name(method)(*args, **kwargs), None
                gc.freeze()
            else:
                result = getattr(served, method)(*args, **kwargs)
            reply: dict[str, object] = {"result": result}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        reply |= {"process": process, "cpu_s": cpu_s()}
        channel.sendall(dumps(reply, default=asdict).encode() + b"\n")


def _move_to(folder: str, env: dict[str, str]) -> None:
    """Take on the folder and the environment that a new process would have been started with."""
    os.chdir(folder)
    sys.path.insert(0, folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
