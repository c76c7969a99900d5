"""Real ssh servers on loopback, with keys and configs of their own. Nothing reads ~/.ssh."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil


class Server:
    def __init__(self, folder, keys):
        self.temporary = folder / "it's a $(tmp) dir"
        self.temporary.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {keys}/host
            AuthorizedKeysFile {keys}/user.pub
            AuthenticationMethods publickey
            PermitUserRC no
            StrictModes no
            PidFile none
            SetEnv "HOME={folder}" "TMPDIR={self.temporary}"
            """
        )
        (folder / ".bashrc").write_text("printf 'A login that talks, and ends no line'\n")
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert sshd, "these tests need openssh-server"
        if os.geteuid() == 0:
            # As its service would. Only root's sshd needs it.
            Path("/run/sshd").mkdir(exist_ok=True)
        self._log = folder / "log"
        self._log.touch()
        self._process = subprocess.Popen(
            [sshd, "-D", "-f", folder / "sshd_config", "-E", self._log]
        )
        while "Server listening" not in self._log.read_text():
            with suppress(subprocess.TimeoutExpired):
                assert self._process.wait(0.02) is None, self._log.read_text()

    @property
    def logins(self):
        return self._log.read_text().count("Accepted publickey")

    def cores(self):
        """The cores that each of the processes which it started may use."""
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                yield child.cpu_affinity()

    def cut_connections(self):
        """Leaves the commands that they started running, as a broken network does."""
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd"):
                    child.kill()

    def stop(self):
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # so that no one connects meanwhile
            self.cut_connections()
            self._process.kill()
            self._process.wait()


def make_keys(folder):
    for name in "host", "user":
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
        )
    (folder / "known_hosts").write_text(f"test {(folder / 'host.pub').read_text()}")
    return folder


def write_client(folder, keys, servers):
    """Writes an `ssh` that is the system's with our config, in which every host is on loopback."""
    hosts = "".join(f"Host {name}\nPort {server.port}\n" for name, server in servers.items())
    (folder / "config").write_text(
        f"""{hosts}
        Host *
        HostName 127.0.0.1
        Port {next(iter(servers.values())).port}
        User {getpass.getuser()}
        IdentityFile {keys}/user
        IdentitiesOnly yes
        IdentityAgent none
        BatchMode yes
        HostKeyAlias test
        UserKnownHostsFile {keys}/known_hosts
        GlobalKnownHostsFile none
        UpdateHostKeys no
        KexAlgorithms curve25519-sha256
        RequestTTY force
        RemoteCommand echo a login shell
        """
    )
    command = shlex.join([shutil.which("ssh"), "-F", str(folder / "config")])
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "ssh").chmod(0o755)
