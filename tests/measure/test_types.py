"""Every element type is compared as its own, whole or through a sketch."""

import pytest

from tilewright.ir import Node
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.devices.device import Device
from tilewright.measure.harness.job import Job
from tilewright.measure.harness.tasks import Settings
from tilewright.ops import Stack
from tilewright.targets import resolve_target

DTYPES = ("float32", "float16", "int8", "uint8")
WORKBENCH = Workbench(resolve_target())


@pytest.mark.parametrize(("change", "status"), [(0, "ok"), (1, "wrong")])
def test_one_element_that_is_off_by_one_is_caught(tmp_path, monkeypatch, change, status):
    reference = Stack.reference

    def changed(*arguments):
        expected = reference(*arguments).astype("f8")
        expected.flat[-2] += change
        return expected

    monkeypatch.setattr(Stack, "reference", changed)
    operators = [Stack(input=("n", 50), count=2, dtype=dtype) for dtype in DTYPES]
    cases = [Case(Node("s", op), sizes={"n": n}) for op in operators for n in (3, 2000)]
    job = Job.write(tmp_path, WORKBENCH.prepare(cases, Settings(seed=change), is_portable=True))
    assert [result.status for _, result in Device().run(job)] == [status] * len(cases)
