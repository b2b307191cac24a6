"""Run a function in a fork of this process."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

_ending: list[int] = []
"""Copies that have answered. Freeing their memory takes a while, which nothing need wait for."""


def in_a_copy(function: Callable[[], Any], limit_s: int) -> Any:
    """Call it in a fork, so that it leaves no state behind. None if the fork dies or hangs."""
    while _ending:
        with suppress(ChildProcessError):  # the submission has waited for it
            os.waitpid(_ending.pop(), 0)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (copy := os.fork()) == 0:
        try:
            signal.alarm(limit_s)
            torch.set_num_threads(1)  # the pool's threads are not copied
            silence = os.open(os.devnull, os.O_WRONLY)
            os.dup2(silence, 1)
            os.dup2(silence, 2)
            sender.send(function())
        finally:
            os._exit(0)
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        receiver.close()
        _ending.append(copy)
