"""Times Tilewright and its peers on an OpenCL device. Needs Python and NumPy, and nothing else.

python3 run.py [DEVICE] > results.json
"""

import ctypes
import json
import os
import subprocess
import sys
from contextlib import suppress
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


def measure(device: str) -> dict[str, object]:
    plan = json.loads((HERE / "cases.json").read_text())
    program = HERE / "ours" / "measure"
    program.chmod(0o755)
    done = subprocess.run([program, program.parent, "--device", device], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    ours = done.stdout.decode(errors="replace").splitlines()
    name = next(json.loads(line)["device"] for line in ours if line.startswith('{"job"')).strip()

    queue = Queue(name)
    peers = [rivals.CLBlast(queue, plan["clblast"])]
    with suppress(ImportError):
        peers += [rivals.Cuda()] if "NVIDIA" in name else []
    results = []
    for case in plan["cases"]:
        print(case["name"], file=sys.stderr)
        results.append({"copy": list(rivals.copy(queue, case))})
        for peer in peers:
            try:
                results[-1][peer.name] = list(peer.results(case))
            except Exception as error:  # one peer's fault should not lose the rest
                results[-1][peer.name] = [{"failure": str(error)}]
    versions = {peer.name: peer.version for peer in peers}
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
