"""mark.py BEGIN END FOLDER...: marks a second run of each folder's job, and writes result.npz."""

import ctypes
import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np


def main(begin: int, end: int, folder: Path) -> None:
    mark, job = ctypes.CDLL(None).close, json.loads((folder / "job.json").read_text())
    model, inputs = (folder / "model").read_bytes(), dict(np.load(folder / "inputs.npz"))
    try:
        module = import_module(job["session"])
        session = module.Session(model, inputs, job["outputs"], **job["options"])
        session.invoke()
    except Exception as error:  # MNN's have no other base
        np.savez(folder / "result.npz", declined=str(error))
        mark(begin)  # every folder has a region
        mark(end)
        return
    invoke = session.invoke
    mark(begin)
    invoke()
    mark(end)
    np.savez(folder / "result.npz", output=session.output(), method=getattr(session, "method", ""))


if __name__ == "__main__":
    for name in sys.argv[3:]:
        main(int(sys.argv[1]), int(sys.argv[2]), Path(name))
