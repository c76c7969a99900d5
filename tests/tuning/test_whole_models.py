"""Tuning a model: its views, its budget, and the timing of the whole."""

from dataclasses import replace

import pytest
from support.networks import Maker
from support.tuning import DEFAULT, NODE, TARGET, TUNED, FormulaDevices, lines, trial

from tilewright import api
from tilewright.ir import Module, Node, View
from tilewright.ir.node import viewed_key, viewed_table
from tilewright.measure.candidates import measure
from tilewright.measure.result import Result
from tilewright.ops import Gemm
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.tuning import whole
from tilewright.tuning.choose import choose_config
from tilewright.tuning.live import measure_round
from tilewright.tuning.records import add_trials
from tilewright.tuning.rounds import Candidate
from tilewright.tuning.tuner import Tuner

VIEWS = [
    {"a": View((1, 9)), "output": View((1, 7))},  # transposed
    {"a": View((0, 1)), "output": View((40, 3))},  # broadcast, and stepped
    {"a": View((-20, -2)), "output": View((-16, 1))},  # backwards
]


@pytest.mark.parametrize("name", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_candidates_are_checked_with_their_views(name):
    def case(views):
        table = viewed_table(Node("g", Gemm(m=7, n=12, k=5), views=views))
        config = Space(Node("g", Gemm(m=7, n=12, k=5), views=views), target).default()
        return Candidate(kernel=table, pinned={}, sizes={}, config=config, is_default=True).cases[0]

    target = resolve_target(name)
    cases = [*map(case, VIEWS)]
    assert [c.node.views["a"].strides for c in cases] == [views["a"].strides for views in VIEWS]
    assert [(r.status, r.message) for r in measure(cases, target)] == [("ok", "")] * len(VIEWS)


def test_dense_records_serve_a_view_until_it_has_its_own(path):
    rows = replace(NODE, views={"output": View((128, 1))})
    turned = replace(NODE, views={"a": View((1, 64))})
    add_trials(path, [trial()])
    assert choose_config(rows, TARGET, path).config == TUNED
    assert choose_config(turned, TARGET, path).origin == "default"
    add_trials(path, [trial(kernel=viewed_table(rows), config=DEFAULT)])
    assert [choose_config(n, TARGET, path).config for n in (rows, NODE)] == [DEFAULT, TUNED]


def test_trials_go_where_time_is_furthest_from_the_roofline(path):
    near, far, often = (Node(f"g{m}", Gemm(m=m, n=64, k=64)) for m in (1024, 64, 16))
    tuner = Tuner([near, far, *[often] * 9], TARGET, "board", path, None)
    at_peak = FormulaDevices(lambda case: Result("ok", samples=[formula_seconds(case.node)]))
    measure_round(tuner.probes(is_modelled=False), at_peak, path)
    assert tuner.roofs().peaks == {"float32": pytest.approx(2e9)}
    assert tuner.probes(is_modelled=False) is None
    slowdowns = {near.name: 1.06, far.name: 3, often.name: 9 * 2.5}
    tuner.profile = {
        viewed_key(n): slowdowns[n.name] * formula_seconds(n) for n in (near, far, often)
    }
    sizes = [[c.kernel["m"] for c in tuner.search(n, True).candidates] for n in (8, 16)]
    assert [set(each) for each in sizes] == [{16}, {16, 64}]


def formula_seconds(node):
    return node.operator.multiply_adds({}) * 1e-9 or 1e-3


@pytest.mark.parametrize(
    ("slower", "kept"),
    [({0}, [False, True]), pytest.param({0, 1}, [False, False], marks=pytest.mark.slow)],
)
def test_winners_that_slow_the_model_are_taken_back(slower, kept, path, monkeypatch):
    """Both layers win alone. In the model, those in `slower` take three times as long."""
    m = Maker()
    x = m.op("conv2d", m.input(1, 6, 6, 16), filters=32, kernel=1)
    network = Module.of_graph("net", m.network(m.op("conv2d", x, filters=16, kernel=1)))
    monkeypatch.setattr(api, "read_module", lambda *_: network)
    request = api.tuning_request("net.onnx", "host", trials=2, records=path)
    defaults = [Space(node, request.target).default() for node in request.nodes]

    def alone(self, cases, settings):
        is_default = (case.config in defaults for case in cases)
        return enumerate(Result("ok", samples=[1 + each]) for each in is_default)

    def in_model(self, build):
        result, pairs = Result("ok"), enumerate(zip(build.kernels, defaults, strict=True))
        seconds = {i: 1 if k.config == d else 3 if i in slower else 0.5 for i, (k, d) in pairs}
        result.samples, result.details.layer_seconds = [sum(seconds.values())], seconds
        return [result]

    monkeypatch.setattr(whole.DeviceGroup, "measure", alone)
    monkeypatch.setattr(whole.WholeModel, "_run", in_model)
    monkeypatch.setattr(whole.built.BuiltLibrary, "prepare", lambda *_: None)
    for _ in range(2):  # a second run finds nothing to do
        summary = request.run([], None, None, api.Listener())
        configs = [choose_config(node, request.target, path).config for node in request.nodes]
        assert [
            config != default for config, default in zip(configs, defaults, strict=True)
        ] == kept
        assert summary.model.after == 2 - 0.5 * sum(kept) <= summary.model.before
    assert len(lines(path, "winner")) == 2 + len(slower)
