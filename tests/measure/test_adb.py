"""Android devices, behind a stand-in for adb."""

import json
import os
import re
import shlex
import sys
import tarfile

import pytest
from support import adb

from tilewright import Error
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.devices.group import open_devices
from tilewright.targets import resolve_target

SERIAL = "phone one:5555"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    for serial in SERIAL, "other":
        (tmp_path / "phones" / serial / "tmp").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    script = tmp_path / "bin" / "adb"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", adb.__file__])} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    monkeypatch.setenv("PHONES", str(tmp_path / "phones"))
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    return tmp_path / "phones" / SERIAL


@pytest.mark.slow
def test_a_library_is_timed_by_a_program_that_needs_no_c_library(cli, built, phone):
    report = json.loads(cli("bench", built("host"), "--json", "--device", f"adb://{SERIAL}"))
    assert [(k["status"], k["seconds"] > 0) for k in report["kernels"]] == [("ok", True)] * 2
    with tarfile.open(phone / "received") as archive:
        assert b"ld-linux" not in archive.extractfile("measure").read()
    assert list((phone / "tmp").iterdir()) == []


def test_an_unplugged_phone_leaves_the_results_so_far(cli, built, phone, tmp_path):
    (phone / "unplug").write_text('"samples"')
    printed = cli("bench", built("host"), "--device", f"adb://{SERIAL}", status=2)
    assert re.findall(r"^(fc|pair) .*(ok|not_reached) ", printed, re.M) == [
        ("fc", "ok"),
        ("pair", "not_reached"),
    ]
    assert f"adb://{SERIAL}: adb: device '{SERIAL}' not found" in printed
    assert list((tmp_path / SERIAL / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("adb://", "host", "more than one device"),
        (f"adb://{SERIAL}", "host", "only supports allocating a pty"),
        ("adb://other/gpu", "opencl", "NDK.* --cc "),
    ],
)
def test_a_phone_that_cannot_be_used_is_refused(phone, name, target, message):
    (phone / "old").touch()
    with pytest.raises(Error, match=message), open_devices([name], resolve_target(target)):
        pass


def test_an_option_is_no_serial():
    with pytest.raises(Error, match="not a serial number"):
        resolve_device("adb://-d", resolve_target())
