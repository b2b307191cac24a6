"""Run a command in the test's own process: quicker, and open to monkeypatching."""

import json
from dataclasses import dataclass

import pytest

from harness.cli import main


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run_command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Result(stop.value.code, *capsys.readouterr())
