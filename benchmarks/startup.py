"""Links a program that times an OpenCL model's start-up, cold and warm, wherever it is carried.

tilewright build model.onnx --target opencl:nvidia -o generated/model
python -m benchmarks.startup generated/model startup && ./startup
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

from benchmarks.ours import link_with_harness
from tilewright.artifact.manifest import read_manifest


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, help="the folder of a model built for OpenCL")
    parser.add_argument("program", type=Path, help="where to write the program")
    arguments = parser.parse_args()
    library, manifest = arguments.library, read_manifest(arguments.library)
    if not (manifest.is_plain and manifest.target.gpu):
        parser.error(f"{library} is not a model of fixed sizes, built for OpenCL")
    link_with_harness("startup.c", library, arguments.program)


if __name__ == "__main__":
    main()
