"""A real sshd on loopback, which admits only a key of its own.

`python -m tests.loopback_sshd FOLDER` runs it in the foreground. Tests use the one in the folder
that KETTLE_TEST_SSHD names, or else start their own.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def prepare(folder):
    """Write its keys and settings, and return the command that runs it."""
    for key in ("host_key", "user_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        (folder / "port").write_text(str(port := free.getsockname()[1]))
    (folder / "known_hosts").write_text("loopback " + (folder / "host_key.pub").read_text())
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\n"
        "AuthenticationMethods publickey\nDisableForwarding yes\n"
    )
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    return [SSHD, "-D", "-f", str(folder / "sshd_config"), "-E", str(folder / "log")]


def client_settings(folder, port):
    """An ssh_config in which every name leads to this port on loopback."""
    return (
        f"HostName 127.0.0.1\nPort {port}\nHostKeyAlias loopback\nBatchMode yes\n"
        f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\n"
    )


if __name__ == "__main__":
    os.execv(SSHD, prepare(Path(sys.argv[1])))
