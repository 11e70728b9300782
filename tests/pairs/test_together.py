"""Every pair of options that is allowed gives one result, on workers and after a resume."""

import itertools
import random
from contextlib import suppress
from dataclasses import replace

import pytest

import fedsnn
from fedsnn.training.outcome import NothingLearned
from tests.pairs.options import GROUPS, PAIRS, config_of, is_allowed
from tests.support import InterruptOnce, outcome

pytestmark = pytest.mark.slow


def covering_runs():
    """A few runs of many options each, which between them hold every pair that is allowed."""
    generator, runs = random.Random(0), []
    missing = [pair for pair in PAIRS if is_allowed(pair)]
    wanted = set(map(frozenset, missing))
    for pair in generator.sample(missing, len(missing)):
        if frozenset(pair) not in wanted:
            continue
        names = list(pair)
        for group in (GROUPS["rule"], *generator.sample(list(GROUPS.values()), len(GROUPS))):
            allowed = [name for name in group if is_allowed([*names, name])]
            gains = {name: sum(frozenset([name, other]) in wanted for other in names) for name in allowed}
            if not group.keys() & set(names) and (group is GROUPS["rule"] or any(gains.values())):
                names.append(max(gains, key=gains.get))
        wanted -= set(map(frozenset, itertools.combinations(names, 2)))
        runs.append(names)
    return runs


def first_that_learns(config, folder):
    """With several kinds of loss at once, a seed may leave a run without any update."""
    for seed in range(10):
        seeded = replace(config, seed=seed)
        with suppress(NothingLearned):
            result = fedsnn.train(seeded, folder / f"seed_{seed}")
            if result.trials[0]["examples_seen"]:
                return seeded, result
    pytest.fail("No update reached the model.")


@pytest.mark.parametrize("names", covering_runs(), ids="+".join)
def test_options_together_give_one_result_on_workers_and_after_a_resume(tiny_data, pool, tmp_path, names):
    config, whole = first_that_learns(config_of(tiny_data, names), tmp_path)
    (tmp_path / "flag").touch()
    monitor = replace(config.monitor, custom=[InterruptOnce(flag=tmp_path / "flag", step=40)])
    with pytest.raises(fedsnn.Interrupted):
        fedsnn.train(replace(config, monitor=monitor), tmp_path / "run")
    last = max(tmp_path.glob("run/**/checkpoint_*.h5"))
    assert int(last.stem.removeprefix("checkpoint_")) < whole.trials[0]["steps"], "nothing is left to resume"
    assert outcome(fedsnn.resume(tmp_path / "run", {"workers": 2}, workers=pool)) == outcome(whole)
