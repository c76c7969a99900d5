"""aarch64 libraries keep an application's branch protection on, and run with memory tagging."""

import re
import signal
import subprocess
from functools import partial

import pytest
from support import shipping
from support.cprograms import emulator, run
from support.networks import build_graph

from tilewright.codegen.toolchain import Toolchain
from tilewright.targets import resolve_target

QEMU = emulator("aarch64", "max,pauth-impdef=on")  # which signs far faster than Arm's cipher


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The loader guards the pages of a shared library that has the note."""
    folder = tmp_path_factory.mktemp("hardened")
    lib = build_graph(shipping.network(), resolve_target("aarch64"), folder / "net") / "lib"
    flags = "-O1", "-march=armv8.5-a+memtag", "-DTAGGED", "-Inet/include", f"-Wl,-rpath,{lib}"
    run("aarch64-linux-gnu-gcc", *flags, shipping.PROGRAM, lib / "libnet.so", cwd=folder)
    return folder


def test_every_object_has_the_note(folder):
    archive, shared = folder / "net/lib/libnet.a", folder / "net/lib/libnet.so"
    members = run("llvm-ar-19", "t", archive).split()
    assert b"net_data.o" in members
    notes = run("llvm-readelf-19", "-n", archive, shared)
    assert notes.count(b"aarch64 feature: BTI, PAC") == len(members) + 1


@pytest.mark.parametrize("is_old", [False, True])
def test_a_users_compiler_protects_branches_if_it_can(tmp_path, is_old):
    refusal = 'case "$*" in *-mbranch-protection*) exit 1; esac' * is_old
    (cc := tmp_path / "cc").write_text(f'#!/bin/sh\n{refusal}\nexec aarch64-linux-gnu-gcc "$@"')
    cc.chmod(0o755)
    (tmp_path / "a.c").write_text("int one(void) { return 1; }")
    Toolchain(resolve_target("aarch64").cpu, str(cc)).compile(tmp_path / "a.c", tmp_path / "a.o")
    assert (b"BTI, PAC" not in run("llvm-readelf-19", "-n", tmp_path / "a.o")) == is_old


def test_each_function_that_saves_its_return_address_signs_it(folder):
    code = run("llvm-objdump-19", "-d", folder / "net/lib/libnet.a").decode()
    saving = [f for f in code.split("\n\n") if re.search(r"\bst[rp]\s.*x30, \[sp", f)]
    assert any("<net__" in function for function in saving)  # a kernel
    assert all("paciasp" in function and "autiasp" in function for function in saving)


def test_a_model_runs_with_all_three_enforced(folder):
    shipping.check_run(partial(run, *QEMU, "a.out", cwd=folder), folder)
    for fault, number in ("jump", signal.SIGILL), ("overrun", signal.SIGSEGV):
        command = ["prlimit", "--core=0", *QEMU, "a.out", "x.bin", "y.bin", fault]
        assert subprocess.run(command, cwd=folder, capture_output=True).returncode == -number
