"""Rounds, budgets and resuming, on real spaces and a device that is a formula."""

from dataclasses import replace

import pytest
from support.tuning import DEFAULT, IDEAL, NODE, TARGET, FormulaDevices, formula, lines, tuned

from tilewright import Error
from tilewright.api import tuning_request
from tilewright.cli.tuning import print_summary
from tilewright.ir import Node, Symbolic
from tilewright.measure.result import Result
from tilewright.ops import Gemm, Stack
from tilewright.tuning import live
from tilewright.tuning.choose import choose_config
from tilewright.tuning.rounds import Round, pick_winner, record
from tilewright.tuning.standing import distinct_kernels
from tilewright.tuning.summary import summarise
from tilewright.tuning.tuner import Tuner

ROWS = Node("rows", Gemm(m="rows", n=64, k=64))


def test_the_search_finds_the_ideal_tile_and_a_near_shape_starts_from_it(path):
    (standing,) = tuned(path, trials=64)
    assert standing.trials[0].config == DEFAULT
    assert IDEAL.items() <= standing.winner.config.items()
    (near,) = tuned(path, [Node("near", Gemm(m=100, n=96, k=300))], trials=2)
    assert IDEAL.items() <= near.winner.config.items()


def test_a_size_with_a_range_is_timed_across_it(path):
    """A tile that suits only the middle size must not win."""
    node, timed = Node("ranged", Gemm(m=Symbolic.named("m", (1, 64)), n=64, k=64)), set()

    def outcome(case):
        timed.update([case.sizes["m"]] * case.is_timed)
        is_fit = case.config["m0"] == 3 and case.sizes["m"] == 8
        slowdown = 0.4 if is_fit else 3 if case.config["m0"] == 3 else 1
        return Result("ok", samples=[1e-6 * slowdown])

    (standing,) = tuned(path, [node], trials=24, devices=FormulaDevices(outcome))
    assert timed == {2, 8, 32}
    assert 3 in {trial.config["m0"] for trial in standing.trials} - {standing.winner.config["m0"]}


def test_a_lost_connection_loses_nothing_and_a_rerun_repeats_nothing(path):
    with pytest.raises(Error, match="lost"):
        tuned(path, devices=FormulaDevices(lasts=11))
    assert len(lines(path)) == 11
    (standing,) = tuned(path)
    assert len(standing.trials) == len(lines(path, "search")) == 16
    devices = FormulaDevices()
    assert tuned(path, devices=devices)[0].winner == standing.winner
    assert devices.clock == 0


def test_a_final_that_is_cut_short_has_no_winner(path):
    with pytest.raises(Error, match="lost"):
        tuned(path, trials=8, devices=FormulaDevices(lasts=11))
    assert len(lines(path)) == len(lines(path, "search")) == 8


def test_rounds_can_be_carried_away_and_recorded_later_even_twice(path):
    stages = []
    while rounds := Tuner([NODE, ROWS], TARGET, "board", path, trials=6).propose(8):
        for ticket in (each.model_dump_json() for each in rounds):
            carried = Round.model_validate_json(ticket)
            results = [formula(case) for case in carried.cases]
            assert record(path, carried, results, "board") >= len(carried.candidates)
            assert record(path, carried, results, "board") == 0
            stages.append(carried.stage)
    assert stages == ["search", "search", "final", "final"]
    assert {choose_config(node, TARGET, path).origin for node in (NODE, ROWS)} == {"tuned"}


def test_a_candidate_counts_only_once_it_is_timed_and_checked_at_every_size(path):
    search = Tuner([ROWS], TARGET, "board", path).search(4)
    results = [formula(case) for case in search.cases]
    sizes = len(results) // 4
    results[1], results[sizes] = None, Result("ok")
    results[2 * sizes], results[2 * sizes + 1] = None, Result("wrong", "element 3")
    record(path, search, results, "board")
    found = [(trial["status"], trial.get("message")) for trial in lines(path)]
    assert found == [("wrong", "at {'rows': 1}: element 3"), ("ok", None)]


def test_time_goes_where_the_run_time_goes_and_covers_the_finals(path, monkeypatch):
    devices = FormulaDevices()
    monkeypatch.setattr(live, "monotonic", lambda: devices.clock)
    small = Node("small", Gemm(m=4, n=4, k=2))
    copies = [Node(name, Gemm(m=64, n=64, k=63)) for name in "abcdef"]
    standings = tuned(path, [small, NODE, *copies], None, devices, deadline=90)
    counts = [len(standing.trials) for standing in standings]
    assert counts[0] == 1
    assert 8 < counts[1] < counts[2]
    assert all(standing.winner for standing in standings)
    assert 75 <= devices.clock <= 90


def test_a_small_space_ends_the_search(path):
    devices = FormulaDevices(lambda case: Result("ok", samples=[1.0]))
    (standing,) = tuned(path, [Node("s", Stack(input=(9, 9), count=2))], None, devices)
    assert 1 < len(standing.trials) < 64
    assert standing.winner.config == standing.kernel.default


def test_pinned_keys_stay(path):
    (standing,) = tuned(path, [replace(NODE, pinned={"m0": 2})])
    assert [trial.config["m0"] for trial in standing.trials] == [2] * 16


def test_a_finalist_that_fails_its_second_check_cannot_win(path):
    seen = []

    def fails_if_seen(case):
        is_seen = case.config in seen and case.config != DEFAULT
        seen.append(case.config)
        return Result("wrong") if is_seen else formula(case)

    (standing,) = tuned(path, devices=FormulaDevices(fails_if_seen))
    assert (standing.winner.config, standing.failures) == (DEFAULT, {"wrong": 15})


def test_builds_follow_the_device_that_was_tuned_last(path):
    for name in "board", "phone", "board":
        tuned(path, trials=4, devices=FormulaDevices(name=name))
        assert choose_config(NODE, TARGET, path).note == f"on {name}"
    assert len(lines(path, "search")) == 8


def test_the_closing_table_labels_a_model_and_names_a_kernel_that_only_fails(path, capsys):
    def outcome(case):
        return Result("hung", "no end") if case.sizes else formula(case)

    tuned(path, [NODE, ROWS], 4, FormulaDevices(outcome, "N1", is_modelled=True))
    assert print_summary(summarise(Tuner([NODE, ROWS], TARGET, "N1", path))) == 1
    printed = capsys.readouterr()
    assert "tuned (modelled)" in printed.out
    assert "4 hung" in printed.out
    assert printed.err.startswith("rows: no config won; one is hung")


def test_identical_kernels_are_tuned_once():
    twin, pinned = Node("twin", NODE.operator), Node("pinned", NODE.operator, pinned={"m0": 2})
    strided = Node("strided", NODE.operator, frozenset({"a"}))
    kernels = distinct_kernels([NODE, pinned, twin, strided], TARGET, {})
    assert [kernel.name for kernel in kernels] == ["g, twin", "pinned", "strided"]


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


def test_a_time_is_read_as_people_type_it(tmp_path):
    (spec := tmp_path / "net.toml").write_text('kernels.g = {op = "gemm", m = 1, n = 1, k = 1}')

    def budget(trials, time):
        request = tuning_request(spec, "aarch64", trials=trials, time=time)
        return request.trials, request.seconds

    assert [budget(None, t)[1] for t in ("90", "90s", "1.5 MIN", ".025h", 90, 90.0)] == [90] * 6
    assert [budget(None, None), budget(None, "1"), budget(9, "1")] == [
        (64, None),
        (None, 1),
        (9, 1),
    ]
    for text in "0", "-1", "nan", "5 months", "", "1e3":
        with pytest.raises(Error, match="--time"):
            budget(None, text)
