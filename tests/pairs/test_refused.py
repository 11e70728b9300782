"""Options that do not go together are refused with the reason, before anything is written."""

import pytest

import fedsnn
from tests.pairs.options import PAIRS, REFUSED_TRIPLES, config_of, reasons, with_a_rule

CASES = [names for names in [*PAIRS, *map(str.split, REFUSED_TRIPLES)] if reasons(names)]


@pytest.mark.parametrize("names", CASES, ids="+".join)
def test_these_are_refused_for_their_reason(tiny_data, tmp_path, names):
    with pytest.raises(fedsnn.UsageError, match="|".join(reasons(names))):
        fedsnn.train(config_of(tiny_data, with_a_rule(names)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("strategy=fedper", "no synapse is left|has no readout"),
        ("participation=firing_rate", "spikes are counted"),
    ],
)
def test_a_module_of_one_layer_without_spikes_is_refused(tiny_data, tmp_path, key, reason):
    keys = "rule=bptt", "model=module", "model.factory=tests.support.module_with_buffers", "workers=0", key
    with pytest.raises(fedsnn.UsageError, match=reason):
        fedsnn.train(fedsnn.compose("data=hdf5", f"data.source={tiny_data.source}", *keys), tmp_path / "run")
