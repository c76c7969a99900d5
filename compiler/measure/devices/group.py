"""Devices of one kind, which share the work. One device is a group too."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import loky

from tilewright.codegen.parallel import run_isolated
from tilewright.errors import Error
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.devices.device import Device, ask_name, resolve_device
from tilewright.measure.devices.running import run_batch, simulated_hertz, simulator_name
from tilewright.measure.harness.job import Batch
from tilewright.measure.harness.program import link_device_lister
from tilewright.measure.harness.tasks import Settings
from tilewright.measure.result import Result
from tilewright.targets import Target

if TYPE_CHECKING:
    from tilewright.measure.devices.cluster import Cluster

Warn = Callable[[str], None]
_Stream = Generator[Any, None, None]

_TRIES = 2  # in a row with no result, after which a device is given up
_DEVICE_WIDTH = 8  # candidates that are worth a connection


@dataclass(frozen=True)
class _Member:
    device: Device
    cluster: "Cluster | None" = None
    host: str = ""
    """The cluster's machine that has the device."""

    @property
    def place(self) -> str:
        """Empty for this machine."""
        return self.device.transport.name if self.device.transport else self.host

    def stream(self, generator: Callable[..., Iterator[Any]], *arguments: object) -> _Stream:
        """Runs `generator(device, *arguments)` on the machine that can reach the device."""
        try:
            if self.cluster:
                yield from self.cluster.stream(self.host, generator, self.device, *arguments)
            else:
                yield from generator(self.device, *arguments)
        except (Error, OSError) as error:
            raise Error(f"{self.place}: {error}" if self.place else str(error)) from None


class DeviceGroup:
    def __init__(
        self,
        members: Sequence[_Member],
        target: Target,
        cc: str | None,
        cluster: "Cluster | None",
        warn: Warn,
    ) -> None:
        self._members, self._warn = list(members), warn
        self._failures: Counter[_Member] = Counter()
        self._workbench = Workbench(target, cc, cluster.run_isolated if cluster else run_isolated)
        self.is_modelled = members[0].device.is_modelled
        core = members[0].device.simulated_core
        self.modelled_hertz = simulated_hertz(core) if core else None
        self.is_portable = self.is_modelled or any(member.place for member in members)
        """Whether its batches must be small, and run with no C library."""
        cores = cluster.threads if cluster else loky.cpu_count()
        self.width = max(cores, _DEVICE_WIDTH * len(members))
        """How many candidates keep it busy."""
        lister = link_device_lister(target, cc, self.is_portable)
        names = {member: [*member.stream(_name, lister)][-1] for member in members}
        if len(set(names.values())) > 1:
            kinds = "; ".join(f"{m.place or 'this machine'} is {n}" for m, n in names.items())
            raise Error(f"devices that share work must be of one kind, but {kinds}")
        self.name: str = names[members[0]]

    def measure(self, cases: Sequence[Case], settings: Settings) -> Iterator[tuple[int, Result]]:
        """Compiles all the cases, and only then runs them."""
        return self.run(self._workbench.prepare(cases, settings, self.is_portable))

    def run(self, batch: Batch) -> Iterator[tuple[int, Result]]:
        """Each case's index and final result, as they come. Raises when the last device is lost."""
        timing = batch.settings.timing
        waiting = dict.fromkeys(range(len(batch.cases)))
        while waiting:
            if timing and timing.interleaved:
                # Rivals compare only within one unbroken run, on one device.
                whole = list(self._attempt(batch, list(waiting), self._members[:1], is_whole=True))
                results: Iterable[tuple[int, Result]] = whole if len(whole) == len(waiting) else ()
            else:
                results = self._attempt(batch, list(waiting), list(self._members), is_whole=False)
            for index, result in results:
                del waiting[index]
                yield index, result

    def _attempt(
        self, batch: Batch, indices: list[int], members: list[_Member], is_whole: bool
    ) -> Iterator[tuple[int, Result]]:
        """Gives each device an equal share. What a device fails to finish is left out."""
        cuts = pairwise(-(-len(indices) * i // len(members)) for i in range(len(members) + 1))
        shares = {m: indices[a:b] for m, (a, b) in zip(members, cuts, strict=True) if a < b}
        streams = {m: m.stream(run_batch, batch.only(share)) for m, share in shares.items()}
        errors = {}
        for member, item in _merged(streams):
            if isinstance(item, Error):
                errors[member] = item
                continue
            if not is_whole:
                self._failures[member] = 0
            yield shares[member][item[0]], item[1]
        for member in shares:
            self._failures[member] = self._failures[member] + 1 if member in errors else 0
            if self._failures[member] >= _TRIES:
                if len(self._members) == 1:
                    raise errors[member]
                self._members.remove(member)
                self._warn(f"{errors[member]}; the other devices take over its work")


def _name(device: Device, lister: bytes) -> Iterator[str]:
    core = device.simulated_core
    name = simulator_name(core) if core else ask_name(device, lister)
    yield " ".join(device.prefix) if device.is_emulated and not device.is_modelled else name


def _merged(streams: dict[_Member, _Stream]) -> Iterator[tuple[_Member, Any]]:
    """The items of all the streams as they come, and the `Error` that ends any of them."""
    items: queue.SimpleQueue[tuple[_Member, Any]] = queue.SimpleQueue()
    is_abandoned = threading.Event()

    def drain(member: _Member) -> None:
        try:
            with closing(streams[member]) as stream:  # which stops its program
                for item in stream:
                    if is_abandoned.is_set():
                        break
                    items.put((member, item))
        except Exception as error:
            items.put((member, error))
        finally:
            items.put((member, None))

    threads = [threading.Thread(target=drain, args=(m,), daemon=True) for m in streams]
    for thread in threads:
        thread.start()
    try:
        for _ in threads:
            while (pair := items.get())[1] is not None:
                if isinstance(pair[1], Exception) and not isinstance(pair[1], Error):
                    raise pair[1]
                yield pair
    finally:
        is_abandoned.set()
        for thread in threads:
            thread.join()


@contextmanager
def open_devices(
    names: Sequence[str],
    target: Target,
    cc: str | None = None,
    scheduler: str | None = None,
    is_timing: bool = True,
    warn: Warn = print,
) -> Iterator[DeviceGroup]:
    """The devices that `--device` names. With a scheduler, a local name means each machine's."""
    devices = [resolve_device(name, target, scheduler is not None) for name in names or [""]]
    _refuse_unsuitable(devices, target, cc, is_timing)
    with ExitStack() as stack:
        cluster = None
        if scheduler is not None:
            from tilewright.measure.devices.cluster import Cluster

            cluster = stack.enter_context(Cluster.connect(scheduler))
        members = []
        for device in devices:
            if cluster and not device.transport:
                arch = None if device.is_emulated else target.cpu.arch
                members += [_Member(device, cluster, host) for host in cluster.hosts(arch)]
            else:
                members.append(_Member(device))
        yield DeviceGroup(members, target, cc, cluster, warn)


def _refuse_unsuitable(
    devices: Sequence[Device], target: Target, cc: str | None, is_timing: bool
) -> None:
    machines = Counter(d.transport.name if d.transport else "this machine" for d in devices)
    if shared := [machine for machine, count in machines.items() if count > 1]:
        raise Error(
            f"--device names {shared[0]} twice; accepted: one device on each machine, "
            "since two would disturb each other's timings"
        )
    for device in devices:
        if is_timing and device.is_emulated and not device.is_modelled:
            model = ", or model" if target.cpu.arch == "aarch64" else ""
            raise Error(
                f"{target.name} would run under an emulator, whose timings say nothing about "
                f"hardware; accepted for --device: ssh://HOST, adb://SERIAL, bundle:DIR{model}"
            )
        if target.gpu and device.transport and device.transport.is_android and cc is None:
            raise Error(
                "Android's OpenCL drivers load only into programs built with the NDK; "
                f"give its compiler, as in --cc {target.cpu.arch}-linux-android24-clang"
            )
