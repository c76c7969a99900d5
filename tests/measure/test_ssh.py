"""Devices behind a real sshd, alone and sharing work."""

import getpass
import json
import os
import time
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import pytest
from support.faulty import lower_faulty

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.devices.device import identify, opencl_devices, resolve_device
from tilewright.measure.devices.group import open_devices
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.ops import Gemm
from tilewright.targets import host_cpu, resolve_target

HOST = resolve_target()
FOREIGN = "aarch64" if host_cpu().arch == "x86_64" else "x86-64"
FAULTS = ["none", "slightly_off", "none", "traps", "compiler_raises", *["none"] * 7]
STATUSES = ["ok", "wrong", "ok", "crashed", "failed_to_build", *["ok"] * 7]
# Each timing lasts long enough for a connection to be cut between two results.
TIMING = Timing(samples=2, sample_seconds=0.02)


@pytest.fixture(scope="module")
def batch():
    node = Node("g", Gemm(m=9, n=13, k=7))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "lower", lower_faulty)
        cases = [Case(node, {"fault": fault}) for fault in FAULTS]
        return Workbench(HOST).prepare(cases, Settings(TIMING), is_portable=True)


def at_first_timing(results, action):
    for index, result in results:
        if result.samples and action:
            action, _ = None, action()
        yield index, result


def assert_complete(results):
    assert [(r.status, len(r.samples)) for _, r in sorted(results, key=itemgetter(0))] == [
        (status, TIMING.samples * (status == "ok")) for status in STATUSES
    ]


def assert_cleaned_up(server):
    deadline = time.monotonic() + 20
    while any(server.temporary.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(server.temporary.iterdir()) == []


def test_a_kernel_is_tuned_there_and_build_uses_the_winner(cli, boards):
    address = f"ssh://{getpass.getuser()}@one:{boards[1].port}"
    cli("tune", "net.toml", "-k", "pair", "--trials", 2, "--device", address)
    assert (boards[0].logins, boards[1].logins > 0) == (0, True)
    assert "tuned" in cli("explain", "net.toml", "-k", "pair", "--brief")
    record = json.loads(Path("net.tuning.jsonl").read_text().splitlines()[-1])
    assert record["device"] == identify(resolve_device("cpu", HOST), HOST)
    assert_cleaned_up(boards[1])


def test_arm_code_runs_under_qemu_there_but_is_not_timed(cli, boards, built):
    printed = cli("verify", built("aarch64"), "--device", "SSH://one/qemu")
    assert "6 of 6 checks passed on qemu-aarch64" in printed
    assert boards[0].logins > 0
    assert "emulator" in cli("bench", built("aarch64"), "--device", "ssh://one/qemu", status=2)


def test_an_opencl_device_is_chosen_there_and_its_name_stays_text(cli, boards, built, tmp_path):
    name = next(name for kind, name in opencl_devices() if kind == "cpu")
    printed = cli("bench", built("opencl"), "-k", "pair", "--json", "--device", f"ssh://one/{name}")
    assert json.loads(printed)["device"] == name
    odd = f'it\'s "$(touch {tmp_path}/made)"; `true` \\'
    with pytest.raises(Error) as caught:
        identify(resolve_device(f"ssh://one/{odd}", target := resolve_target("opencl")), target)
    assert f'no OpenCL device matches "{odd}"' in str(caught.value)
    assert not (tmp_path / "made").exists()
    assert_cleaned_up(boards[0])


def test_a_machine_of_another_architecture_is_refused(boards):
    wanted = resolve_target(FOREIGN)
    message = f"ssh://one: this machine is {host_cpu().arch}, but the code is for {wanted.cpu.arch}"
    with pytest.raises(Error, match=message), open_devices(["ssh://one"], wanted):
        pass


@pytest.mark.parametrize(
    "address",
    ["-V", "-l@one", "me@-V", "", "one two", "one;true", "$(true)", "one:0", "one:70000", "one:x"],
)
def test_a_bad_address_never_reaches_ssh(address):
    with pytest.raises(Error, match="is not an ssh address"):
        resolve_device(f"ssh://{address}", HOST)


def test_timing_keeps_to_the_core_that_is_named(boards, batch):
    core, seen = max(os.sched_getaffinity(0)), []
    with open_devices([f"ssh://one/cpu:{core}"], HOST) as devices:
        assert devices.name.endswith(f", core {core}")
        assert_complete(at_first_timing(devices.run(batch), lambda: seen.extend(boards[0].cores())))
    assert [core] in seen
    with pytest.raises(Error, match='no device "cpu:9999"'), open_devices(["cpu:9999"], HOST):
        pass


def test_an_ipv6_address_loses_its_brackets():
    command = resolve_device("ssh://me@[::1]:2222", HOST).transport.command
    assert command[-6:] == ("-l", "me", "-p", "2222", "--", "::1")


def test_a_cut_connection_is_made_again(boards, batch):
    with open_devices(["ssh://one"], HOST) as devices:
        assert_complete(at_first_timing(devices.run(batch), boards[0].cut_connections))
    assert boards[0].logins == 3  # to ask its name, and two runs
    assert_cleaned_up(boards[0])


def test_a_lost_device_keeps_its_results_and_blames_no_case(boards, batch):
    results = {}
    with (
        open_devices(["ssh://one"], HOST) as devices,
        pytest.raises(Error, match=r"ssh://one: .*refused"),
    ):
        for index, result in at_first_timing(devices.run(batch), boards[0].stop):
            results[index] = result.status
    assert {0, 1, 3, 4} <= results.keys() < set(range(len(FAULTS)))
    assert results == {index: STATUSES[index] for index in results}
    assert_cleaned_up(boards[0])


def test_a_device_that_drops_out_hands_its_work_over(boards, batch):
    warnings = []
    with open_devices(["ssh://one", "ssh://two"], HOST, warn=warnings.append) as devices:
        assert_complete(devices.run(batch))
        assert [board.logins for board in boards] == [2, 2]
        assert_complete(at_first_timing(devices.run(batch), boards[1].stop))
        assert_complete(devices.run(batch))
    (warning,) = warnings
    assert warning.startswith("ssh://two: ")


def test_rivals_are_timed_together_on_one_device(boards, batch):
    rivals = replace(batch, settings=Settings(replace(TIMING, interleaved=True)))
    with open_devices(["ssh://one", "ssh://two"], HOST, warn=lambda text: None) as devices:
        assert_complete(devices.run(rivals))
        assert [board.logins for board in boards] == [2, 1]
        boards[0].stop()
        assert_complete(devices.run(rivals))
        assert boards[1].logins == 2


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (["ssh://one", "ssh://two/qemu"], "one kind, but ssh://one is .*; ssh://two is qemu"),
        (["ssh://one", "ssh://one/cpu"], "names ssh://one twice"),
    ],
)
def test_devices_that_cannot_share_work_are_refused(boards, devices, message):
    with pytest.raises(Error, match=message), open_devices(devices, HOST, is_timing=False):
        pass
