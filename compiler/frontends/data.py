"""Reads `--data`: the user's own values for a model's inputs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from tilewright.artifact.dtypes import is_float
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error
from tilewright.frontends.models import quoted
from tilewright.options import Data

Inputs = list[np.ndarray]
"""Those of one run."""


def read_inputs(data: Data, tensors: Sequence[TensorType]) -> list[Inputs]:
    return [[*run.values()] for run in read_runs(data, tensors)]


def read_runs(
    data: Data, tensors: Sequence[TensorType], optional: Collection[str] = ()
) -> list[dict[str, np.ndarray]]:
    """An array with one more axis in front holds several runs."""
    path, found = ("data", data) if isinstance(data, Mapping) else (data, _load(Path(data)))
    arrays = {name: np.asarray(array) for name, array in found.items()}
    tensors = [t for t in tensors if t.name in arrays or t.name not in optional]
    names = [tensor.name for tensor in tensors]
    if len(arrays) == len(names) == 1:
        arrays = dict(zip(names, arrays.values(), strict=True))
    if arrays.keys() != set(names):
        held, accepted = (", ".join(map(quoted, each)) for each in (arrays, names))
        raise Error(f"{path} holds {held or 'nothing'}; accepted: {accepted}")
    columns = {t.name: _runs(f"{path}: {quoted(t.name)}", arrays[t.name], t) for t in tensors}
    if len(counts := {len(column) for column in columns.values()} or {1}) > 1:
        raise Error(f"{path}: its arrays hold {' and '.join(map(str, sorted(counts)))} runs")
    return [{name: x[run, ...] for name, x in columns.items()} for run in range(counts.pop())]


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile, ZlibError):
        raise Error(f"{path} is not a file of arrays; accepted: one from numpy.savez") from None


def _runs(subject: str, array: np.ndarray, tensor: TensorType) -> np.ndarray:
    shape, dtype = tensor.shape, np.dtype(tensor.dtype)
    runs = array[None] if array.ndim == len(shape) else array
    fixed = (pair for pair in zip(shape, runs.shape[1:], strict=False) if isinstance(pair[0], int))
    if runs.ndim != len(shape) + 1 or any(a != b for a, b in fixed) or not len(runs):
        accepted = f"{list(shape)}, or a stack of those"
        raise Error(f"{subject} has shape {list(array.shape)}; accepted: {accepted}")
    if is_float(runs.dtype) if is_float(dtype) else runs.dtype.kind in "biu":
        converted = runs.astype(dtype, order="C")
        if is_float(dtype) or np.array_equal(converted, runs):
            return converted
    raise Error(f"{subject} is {array.dtype}; accepted: {dtype}, or values of its kind that fit it")
