"""The tuner, on a space whose configs are a slow kernel, a right one, and faulty ones."""

import json

import pytest
from support.faulty import lower_faulty

from tilewright.graph import Node
from tilewright.measure import candidates
from tilewright.measure.device import Device
from tilewright.measure.result import Result
from tilewright.ops import Gemm
from tilewright.targets import resolve_target
from tilewright.tuning import choose, tuner
from tilewright.tuning.tuner import Tuner, distinct, pick_winner

NODE = Node("g", Gemm(m="rows", n=13, k=7))
STATUSES = {
    "slow": "ok",
    "none": "ok",
    "wrong_past_30_rows": "wrong",
    "reads_after_b": "crashed",
    "compiler_dies": "failed_to_build",
}


class FaultySpace:
    version = 1
    schedules = ("only",)

    def __init__(self, node, target):
        pass

    def knobs(self, schedule):
        return {"fault": tuple(STATUSES)}

    def complete(self, partial):
        return {"schedule": "only", "fault": "slow", **partial}

    def refusal(self, config):
        return None

    def canonical(self, config):
        return config

    def sample(self, rng):
        return self.complete({"fault": rng.choice(list(STATUSES))})


def test_faulty_configs_are_recorded_and_never_win_and_a_rerun_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "lower", lower_faulty)
    monkeypatch.setattr(tuner, "Space", FaultySpace)
    monkeypatch.setattr(choose, "Space", FaultySpace)
    path, target = tmp_path / "records.jsonl", resolve_target()
    tune = Tuner(target, Device(), path).tune

    assert tune((NODE,), 1, {"rows": 8}).winner.config["fault"] == "slow"
    standing = tune((NODE,), 100, {"rows": 8})
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    searched = [(t["config"]["fault"], t["status"]) for t in lines if t["stage"] == "search"]
    assert sorted(searched) == sorted(STATUSES.items())
    assert any(t.get("message", "").startswith("at {'rows': 37}") for t in lines)
    assert standing.winner.config["fault"] == "none"
    assert standing.failures == {"wrong": 1, "crashed": 1, "failed_to_build": 1}
    choice = choose.choose_config(NODE, target, path)
    assert (choice.config, choice.origin) == (standing.winner.config, "tuned")

    before = path.read_bytes()
    assert tune((NODE,), 100, {"rows": 8}).winner == standing.winner
    assert path.read_bytes() == before


def test_identical_kernels_are_tuned_once():
    twin, pinned = Node("twin", NODE.operator), Node("pinned", NODE.operator, pinned={"m0": 2})
    strided = Node("strided", NODE.operator, frozenset({"a"}))
    assert distinct([NODE, pinned, twin, strided]) == [(NODE, twin), (pinned,), (strided,)]


@pytest.mark.parametrize(
    ("rival", "winner"),
    [([8, 9, 9], 1), ([5, 11, 12], 0), ([9.95, 10.95, 11], 0), ([10.2, 10.2, 10.2], 0), ([], 0)],
)
def test_noise_does_not_unseat_the_default(rival, winner):
    results = [
        Result("ok", samples=[10, 11, 12]),
        Result("ok" if rival else "wrong", samples=rival),
    ]
    assert pick_winner(results, results[0]) == winner
