"""Times Tilewright's models and PyTorch's on a device. Needs Python and NumPy, and nothing else.

python3 run_models.py [DEVICE] > results.json
"""

import gzip
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cl import HERE
from pytorch_models import Graphs
from run import find_drivers


def output_of(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.decode(errors="replace")


def run_ours(folder: Path, device: str) -> dict[str, object]:
    with TemporaryDirectory(dir=HERE) as scratch:
        for packed in folder.glob("*.gz"):
            with gzip.open(packed) as source, (file := Path(scratch, packed.stem)).open("wb") as to:
                shutil.copyfileobj(source, to)
            file.chmod(0o755)
        lines = output_of("./measure", ".", "--device", device, cwd=Path(scratch)).splitlines()
        return {"ours": lines, "startup": output_of("./startup", cwd=Path(scratch)), "peer": []}


def measure(device: str) -> dict[str, object]:
    models = json.loads((HERE / "models.json").read_text())["models"]
    found = {model["name"]: run_ours(HERE / model["name"], device) for model in models}
    lines = found[models[0]["name"]]["ours"]
    name = next(json.loads(line)["device"] for line in lines if line.startswith('{"job"')).strip()
    peer = None
    with suppress(ImportError):
        peer = Graphs() if "NVIDIA" in name else None
    for model in models if peer else ():
        found[model["name"]]["peer"] = peer.time(model["nodes"], HERE / model["name"])
    return {"device": name, "note": f"{peer.note}. " if peer else "", "models": found}


if __name__ == "__main__":
    with TemporaryDirectory() as drivers:
        find_drivers(Path(drivers))
        json.dump(measure(sys.argv[1] if len(sys.argv) > 1 else ""), sys.stdout)
