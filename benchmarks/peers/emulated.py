"""Models the peers that are called from Python, on the emulated machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers import Declined
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.modelled import Memo, Modelled
from benchmarks.peers.packages import wheels
from tilewright import Error
from tilewright.measure.simulator import BEGIN, END, simulate_regions

# LiteRT's and ONNX Runtime's versions are those of the host's tables.
WHEELS = {
    "litert_session": "ai-edge-litert==2.4.1",
    "ort_session": "onnxruntime==1.32.0",
    "mnn_session": "mnn==3.6.1",
    "ncnn_session": "ncnn==1.0.20261020",
}
NUMPY = "numpy==2.4.6"
_SESSIONS = Path(__file__).with_name("sessions")
_BATCH = 8  # jobs to a process, as Python takes long to start under QEMU


@dataclass(frozen=True)
class Job:
    """The arguments of a `Session`, from the module of that name in `sessions`."""

    session: str
    model: bytes
    inputs: Mapping[str, np.ndarray]
    outputs: Sequence[str] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    method: str = ""

    def memo(self, core: str) -> Memo:
        code = (_SESSIONS / f"{self.session}.py").read_bytes()
        texts = WHEELS[self.session], self._description(), self.method
        arrays = (x.tobytes() for x in self.inputs.values())
        return Memo(code, self.model, *map(str.encode, texts), *arrays, core=core)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "job.json").write_text(self._description())
        (folder / "model").write_bytes(self.model)
        np.savez(folder / "inputs.npz", **self.inputs)

    def _description(self) -> str:
        return json.dumps({key: getattr(self, key) for key in ("session", "outputs", "options")})


def model_jobs(jobs: Sequence[Job | Declined], core: str) -> list[Modelled | Declined]:
    """For jobs of one peer. Only those that the cache lacks are run."""
    entries = [job.memo(core) if isinstance(job, Job) else job for job in jobs]
    pairs = zip(entries, jobs, strict=True)
    missing = [*{m: job for m, job in pairs if isinstance(m, Memo) and not m.exists()}.values()]
    for start in range(0, len(missing), _BATCH):
        _emulate(missing[start : start + _BATCH], core)
    return [entry.read() if isinstance(entry, Memo) else entry for entry in entries]


def prepare(
    jobs: Sequence[Job], root: Path, scratch: Path
) -> tuple[list[Path], list, dict[str, str]]:
    """Writes a folder for each job. Returns those, and the command and variables that run them."""
    packages = [wheels(name, "aarch64") for name in (WHEELS[jobs[0].session], NUMPY)]
    env = {
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": ":".join(map(str, [_SESSIONS, *packages])),
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
        "OPENBLAS_CORETYPE": "ARMV8",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    folders = [scratch / str(i) for i in range(len(jobs))]
    for folder, job in zip(folders, jobs, strict=True):
        job.write(folder)
    command = [root / "usr/bin/python3.11", "-s", _SESSIONS / "mark.py", BEGIN, END, *folders]
    return folders, command, env


def _emulate(jobs: Sequence[Job], core: str) -> None:
    root = arm_machine(core)
    with TemporaryDirectory() as scratch:
        folders, command, env = prepare(jobs, root, Path(scratch))
        try:
            regions = simulate_regions(command, root, env, core)
        except Error as error:
            if len(jobs) > 1:
                for job in jobs:
                    _emulate([job], core)
            elif any(f"signal {number}" in str(error) for number in (6, 11)):
                jobs[0].memo(core).write(Declined("it crashed"))
            else:
                raise
            return
        for folder, job, region in zip(folders, jobs, regions, strict=True):
            with np.load(folder / "result.npz") as result:
                if "declined" in result:
                    job.memo(core).write(Declined(str(result["declined"])))
                else:
                    method = job.method or str(result["method"])
                    job.memo(core).write(Modelled(region, result["output"], method))
