"""Times Tilewright and its peers on an OpenCL device. Needs Python and NumPy, and nothing else.

python3 run.py [DEVICE] > results.json
"""

import ctypes
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import rivals
from cl import HERE, Queue


def find_drivers(scratch: Path) -> None:
    """Containers often have NVIDIA's driver without its ICD file, or without an ICD loader."""
    with suppress(OSError):
        if "OCL_ICD_VENDORS" not in os.environ and not any(Path("/etc/OpenCL/vendors").glob("nv*")):
            ctypes.CDLL("libnvidia-opencl.so.1")
            (scratch / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
            os.environ["OCL_ICD_VENDORS"] = str(scratch)
    try:
        ctypes.CDLL("libOpenCL.so.1")
    except OSError:
        ctypes.CDLL(str(HERE / "libOpenCL.so.1"))
        paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(HERE)])
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(paths)


def run_peer(device: str, clblast: str | None, cases: list[dict]) -> tuple[str, str, list] | None:
    """A version of CLBlast, or else cuBLAS and cuDNN. None if it does not run here."""
    if clblast is None and "NVIDIA" not in device:
        return None
    try:
        peer = rivals.CLBlast(Queue(device), clblast) if clblast else rivals.Cuda()
    except (ImportError, OSError):
        return None
    outcomes = []
    for case in cases:
        print(peer.name, case["name"], file=sys.stderr)
        try:
            outcomes.append(list(peer.results(case)))
        except Exception as error:  # one fault should not lose the rest
            outcomes.append([{"failure": str(error)}])
    return peer.name, peer.version, outcomes


def measure(device: str) -> dict[str, object]:
    plan = json.loads((HERE / "cases.json").read_text())
    program = HERE / "ours" / "measure"
    program.chmod(0o755)
    done = subprocess.run([program, program.parent, "--device", device], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    ours = done.stdout.decode(errors="replace").splitlines()
    name = next(json.loads(line)["device"] for line in ours if line.startswith('{"job"')).strip()

    # Two versions of CLBlast in one process would share their caches. They go first, because an
    # ICD loader that this process had started could leave its children no driver.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [pool.submit(run_peer, name, v, plan["cases"]) for v in (*plan["clblast"], None)]
        peers = [peer for run in runs if (peer := run.result())]
    queue = Queue(name)
    results = [
        {"copy": list(rivals.copy(queue, case))} | {peer: found[i] for peer, _, found in peers}
        for i, case in enumerate(plan["cases"])
    ]
    versions = {peer: version for peer, version, _ in peers}
    return {
        "device": name,
        "driver": queue.driver,
        "versions": versions,
        "ours": ours,
        "peers": results,
    }


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        find_drivers(Path(folder))
        json.dump(measure(sys.argv[1] if len(sys.argv) > 1 else ""), sys.stdout)
