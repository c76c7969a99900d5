"""The replay benchmark, and the search's quality on its measured pools."""

from collections import Counter

import numpy as np
import pytest
from support.tuning import DEFAULT, NODE, TARGET, FormulaDevices

from benchmarks.tuning import replay
from benchmarks.tuning.collect import collect
from benchmarks.tuning.pools import DATA, Pool, Sample, read_pool


def test_a_pool_is_drawn_as_documented_and_reads_back(tmp_path):
    pool = collect(NODE, TARGET, FormulaDevices(), 100)
    pool.write(tmp_path)
    read = read_pool(tmp_path / "g.csv")
    assert read.samples[0].config == DEFAULT
    kinds = Counter(sample.drawn for sample in read.samples)
    assert kinds == {"default": 1, "uniform": 74, "rule": 7, "climb": 18}
    assert read.loans == pool.loans != []
    assert [s.config for s in read.samples] == [s.config for s in pool.samples]
    assert read.ranked[0].seconds == pytest.approx(pool.ranked[0].seconds, rel=1e-4)
    assert "| All " in replay.report([read], runs=1).markdown()


def test_random_search_follows_its_formula():
    samples = [Sample("uniform", {"x": x}, 1.0 if x == 7 else 2.0) for x in range(11)]
    ratios = replay.curve(Pool("p", {}, "", "", 1, [], samples), replay.at_random, 1000, 11)
    assert ratios == pytest.approx(2 ** np.linspace(1, 0, 11), rel=0.04)
    assert replay.trials_needed(ratios) == "11"


@pytest.mark.slow
def test_the_model_comes_within_three_percent_in_half_the_trials_of_random_search():
    pools = [read_pool(path) for path in sorted(DATA.glob("*.csv"))]
    assert len(pools) == 12

    def needed(search, runs):
        logarithms = [np.log(replay.curve(pool, search, runs, 250)) for pool in pools]
        return int(replay.trials_needed(np.exp(np.mean(logarithms, axis=0))))

    assert needed(replay.guided, 4) <= min(64, needed(replay.at_random, 100) / 2)
