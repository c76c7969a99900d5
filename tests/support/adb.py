"""Stands in for adb, as its help and its source (commandline.cpp, shell_service.cpp) describe it.

Each folder in $PHONES is a device with that serial. A file in it named `old` makes it one without
the shell protocol, and one named `unplug` disconnects it at the first line that holds that text.
What it was last sent is kept in `received`.
"""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-s", default=os.environ.get("ANDROID_SERIAL"))
    shell = parser.add_subparsers(required=True).add_parser("shell")
    shell.add_argument("-T", action="store_true")
    shell.add_argument("words", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    phones = [p for p in Path(os.environ["PHONES"]).iterdir() if options.s in (None, p.name)]
    if len(phones) != 1:
        sys.exit(
            "adb: more than one device/emulator"
            if phones
            else f"adb: device '{options.s}' not found"
        )
    (phone,) = phones
    if options.T and (phone / "old").exists():
        sys.exit("error: device only supports allocating a pty")
    unplug = (phone / "unplug").read_bytes() if (phone / "unplug").exists() else None
    (phone / "received").write_bytes(sys.stdin.buffer.read())
    with (
        (phone / "received").open() as received,
        subprocess.Popen(
            ["sh", "-c", " ".join(options.words)],  # adb quotes nothing
            cwd="/",
            env={"PATH": os.environ["PATH"], "TMPDIR": str(phone / "tmp")},
            stdin=received,
            stdout=subprocess.PIPE,
        ) as process,
    ):
        for line in process.stdout:
            os.write(1, line)
            if unplug and unplug in line:
                process.send_signal(signal.SIGHUP)
                process.stdout.close()
                process.wait()
                phone.rename(phone.parent.parent / phone.name)
                sys.exit(255)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
