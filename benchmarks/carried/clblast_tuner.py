"""One bounded run of CLBlast's own tuners."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from cl import HERE

SECONDS = 45
# A fraction above 1 shuffles the configs, so those that are reached in time are a fair sample.
_OPTIONS = {"-fraction": 1.001, "-runs": 8, "-threads": max((os.cpu_count() or 1) // 2, 1)}
_TUNERS = {
    "Xgemm": ("xgemm", {"-m": 2048, "-n": 2048, "-k": 1024}),
    "XgemmDirect": ("xgemm_direct", {"-m": 512, "-n": 512, "-k": 512}),
    "Xconvgemm": ("xconvgemm", {"-channels": 64, "-num_kernels": 64, "-batch_num": 4}),
}


def tune(place: tuple[int, int]) -> dict[str, Any]:
    """Each kernel's best parameters, on a platform's device. Empty if the tuners cannot run here.

    They run side by side, as they spend nearly all of their time compiling.
    """
    with ThreadPoolExecutor(len(_TUNERS)) as pool:
        logs = pool.map(partial(_log, place), _TUNERS.values())
    return {
        kernel: found for kernel, log in zip(_TUNERS, logs, strict=True) if (found := _best(log))
    }


def _log(place: tuple[int, int], tuner: tuple[str, dict[str, int]]) -> str:
    program = HERE / f"clblast_tuner_{tuner[0]}"
    program.chmod(0o755)
    options = {"-platform": place[0], "-device": place[1], **_OPTIONS, **tuner[1]}
    command = ["timeout", SECONDS, "stdbuf", "-oL", program, *sum(options.items(), ())]
    with TemporaryDirectory() as folder:
        done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    return done.stdout


def _best(log: str) -> dict[str, Any] | None:
    """A tuner that is stopped writes no file, but it has printed a row for each config."""
    names = re.search(r"Parameters explored: (.*)", log)
    rows = [line.split("|") for line in log.splitlines() if "results match" in line]
    if not names or not rows:
        return None
    cells = max(rows, key=lambda cells: float(cells[-3]))
    parameters = dict(zip(names[1].split(), map(int, cells[3].split()), strict=True))
    return {"tried": len(rows), "gflops": float(cells[-3]), "parameters": parameters}
