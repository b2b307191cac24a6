"""The far end of a `Worker`. Importing this module serves requests until the channel closes."""

import faulthandler
import gc
import json
import os
import pickle
import pkgutil
import socket
import sys
import traceback
from dataclasses import asdict

from harness.evaluate.process.supervisor import fork_worker


def _serve(channel: socket.socket) -> None:
    # Bound now, since a submission may replace what is in a module.
    load, dumps = pickle.load, json.dumps
    served, requests = None, channel.makefile("rb")
    while requests.peek(1):
        method, args, kwargs = load(requests)
        try:
            if served is None:
                gc.disable()  # importing torch makes much and frees nothing
                served, result = pkgutil.resolve_name(method)(*args, **kwargs), None
                gc.freeze()
                gc.enable()
            else:
                result = getattr(served, method)(*args, **kwargs)
            reply: dict[str, object] = {"result": result}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        channel.sendall(dumps(reply, default=asdict).encode() + b"\n")


_channel, _lifeline = map(int, sys.argv[1:])
del sys.argv[1:]
os.set_inheritable(_channel, False)
fork_worker(_lifeline, _channel)
faulthandler.enable()
_serve(socket.socket(fileno=_channel))
