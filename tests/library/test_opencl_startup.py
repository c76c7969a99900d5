"""The cache of OpenCL binaries, and what is left when OpenCL fails."""

import numpy as np
from support import handmade, handmade_model
from support.sanitized import run_sanitized

from tilewright.runtime.library import Library


def test_every_failure_and_damaged_entry_on_a_mock(opencl_model, opencl_library, tmp_path):
    flags = ["-rdynamic", "-Wl,--wrap=malloc,--wrap=calloc"]
    libraries = [opencl_model, opencl_library]
    run_sanitized(libraries, "opencl_failures.c", "address,undefined", tmp_path, flags)


def test_cached_binaries_run(opencl_model, opencl_library, tmp_path):
    cache = tmp_path / "new/é cache"
    x, a, b = (np.ones(shape, "f") for shape in ((10, 16), (2, handmade.K), (handmade.K, 10)))
    for outcome in ("miss", "hit"):
        model, kernels = (Library(folder, cache=cache) for folder in (opencl_model, opencl_library))
        assert model.prepare() | kernels.prepare() == {"run": outcome, "mm": outcome}
        np.testing.assert_array_equal(model["run"](x, 2)[0], handmade_model.expected(x, 2)[0])
        np.testing.assert_array_equal(kernels["mm"](a, b), a @ b)
    assert sorted(path.name.split("-")[0] for path in cache.iterdir()) == ["hand", "net"]
    assert Library(opencl_model).prepare() == {"run": "unused"}


def test_other_source_has_another_entry(opencl_model, tmp_path, monkeypatch):
    assert Library(opencl_model, cache=tmp_path / "cache").prepare() == {"run": "miss"}
    monkeypatch.setattr(handmade_model, "OPENCL", handmade_model.OPENCL.replace("+ *k", "- *k"))
    changed = Library(handmade_model.build(tmp_path / "net", "opencl"), cache=tmp_path / "cache")
    assert changed.prepare() == {"run": "miss"}
    assert (changed["run"](np.zeros((10, 16), "f"), 2)[0] == -2).all()
