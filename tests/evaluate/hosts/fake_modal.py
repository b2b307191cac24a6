"""As much of Modal's service as its real client needs for a sandbox, on loopback.

A sandbox is a home folder and some local processes. As on Modal, they all end when its main
program does, and a command whose client has gone runs on.
"""

import asyncio
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from grpclib.const import Cardinality, Handler
from grpclib.exceptions import GRPCError, Status
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from tests.evaluate.hosts.processes import MARK, kill_marked

TOKEN_ID, TOKEN_SECRET = "ak-" + "i" * 22, "as-" + "s" * 22
_DONE = api.GenericResult(status=api.GenericResult.GENERIC_STATUS_SUCCESS)


@dataclass
class Sandbox:
    definition: api.Sandbox
    env: dict
    main: subprocess.Popen
    commands: dict = field(default_factory=dict)


class FakeModal:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.sandboxes, self.image_steps = [], []
        self.router_port = None
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    async def _start(self):
        self._server = Server([self])
        await self._server.start(sock=self._socket)

    def __mapping__(self):
        mapping = {}
        for module in (api, router):
            for service in module.DESCRIPTOR.services_by_name.values():
                for method in (one for one in service.methods if hasattr(self, one.name)):
                    kind = (
                        Cardinality.UNARY_STREAM
                        if method.server_streaming
                        else Cardinality.UNARY_UNARY
                    )
                    types = [x._concrete_class for x in (method.input_type, method.output_type)]
                    serve = self._handler(getattr(self, method.name), types[1], module is api)
                    mapping[f"/{service.full_name}/{method.name}"] = Handler(serve, kind, *types)
        return mapping

    def _handler(self, method, reply_type, needs_token):
        async def serve(stream):
            secret = stream.metadata.get("x-modal-token-secret")
            if needs_token and secret != TOKEN_SECRET:
                raise GRPCError(Status.UNAUTHENTICATED, f"Token {secret} is not valid")
            replies = method(await stream.recv_message())
            while (fields := await _in_thread(next, replies, None)) is not None:
                await stream.send_message(reply_type(**fields))

        return serve

    def AppGetOrCreate(self, request):
        yield {"app_id": "ap-1"}

    def EnvironmentGetOrCreate(self, request):
        settings = {"image_builder_version": "2025.06"}
        yield {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    def VolumeGetOrCreate(self, request):
        (self.folder / "volume").mkdir(exist_ok=True)
        yield {"volume_id": "vo-1"}

    def MountGetOrCreate(self, request):
        yield {"mount_id": "mo-1"}

    def ImageGetOrCreate(self, request):
        self.image_steps += request.image.dockerfile_commands
        yield {"image_id": f"im-{len(self.image_steps)}", "result": _DONE}

    def SandboxCreate(self, request):
        number = len(self.sandboxes)
        (home := self.folder / f"sandbox-{number}-{time.monotonic_ns()}").mkdir()
        env = self.env | {"HOME": str(home), MARK: str(home)}
        main = subprocess.Popen(request.definition.entrypoint_args, env=env)
        self.sandboxes.append(sandbox := Sandbox(request.definition, env, main))
        threading.Thread(target=lambda: (main.wait(), kill_marked(home)), daemon=True).start()
        yield {"sandbox_id": f"sb-{self.sandboxes.index(sandbox):022}"}

    def SandboxGetTaskId(self, request):
        yield {"task_id": request.sandbox_id.replace("sb", "ta")}

    def SandboxTerminate(self, request):
        self._sandbox(request.sandbox_id).main.kill()
        yield {}

    def TaskGetCommandRouterAccess(self, request):
        yield {"url": f"http://127.0.0.1:{self.router_port}", "jwt": "none"}

    def TaskExecStart(self, request):
        sandbox, pipe = self._sandbox(request.task_id), subprocess.PIPE
        [mount] = [volume.mount_path for volume in sandbox.definition.volume_mounts]
        words = [word.replace(mount, str(self.folder / "volume")) for word in request.command_args]
        sandbox.commands[request.exec_id] = subprocess.Popen(
            words, env=sandbox.env, cwd=sandbox.env["HOME"], stdin=pipe, stdout=pipe, stderr=pipe
        )
        yield {}

    def TaskExecStdinWrite(self, request):
        stdin = self._command(request).stdin
        with suppress(BrokenPipeError):
            stdin.write(request.data)
            stdin.close() if request.eof else stdin.flush()
        yield {}

    def TaskExecStdioRead(self, request):
        command = self._command(request)
        is_stdout = request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        while data := (command.stdout if is_stdout else command.stderr).read1():
            yield {"data": data}

    def TaskExecWait(self, request):
        yield {"code": self._command(request).wait()}

    def _sandbox(self, name):
        return self.sandboxes[int(name[3:])]

    def _command(self, request):
        return self._sandbox(request.task_id).commands[request.exec_id]


async def _in_thread(function, *arguments):
    """Unlike asyncio's own threads, these are not limited in number, and hold up no exit."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    results = []

    def work():
        try:
            results.append(function(*arguments))
        finally:
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=work, daemon=True).start()
    await done.wait()
    return results[0]
