import os
from pathlib import Path

import pytest
from support import sshd

import tilewright
from tilewright.cli import main

SPEC = """\
[kernels.fc]
op = "gemm"
m = "rows"
n = 24
k = 17

[kernels.pair]
op = "stack"
input = [5, 7]
count = 2
"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that has net.toml, and gives all that it printed."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("net.toml").write_text(SPEC)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Gives the folder of net.toml's library for a target."""
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "net.toml").write_text(SPEC)

    def build(target):
        if not (folder / target).exists():
            tilewright.build(folder / "net.toml", target, out=folder / target)
        return folder / target

    return build


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return sshd.make_keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def boards(keys, tmp_path, monkeypatch):
    """The servers behind ssh://one and ssh://two."""
    servers = {}
    try:
        for name in "one", "two":
            servers[name] = sshd.Server(tmp_path / name, keys)
        (tmp_path / "bin").mkdir()
        sshd.write_client(tmp_path / "bin", keys, servers)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
        yield list(servers.values())
    finally:
        for server in servers.values():
            server.stop()
