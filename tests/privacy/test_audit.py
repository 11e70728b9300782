"""An attack on the released weights, which knows nothing of the accountant."""

import pytest

import fedsnn
from experiments.studies.privacy_audit import Dishonest, audit

pytestmark = pytest.mark.slow


def test_canaries_show_less_than_the_stated_epsilon(tmp_path):
    found = audit(fedsnn.CentralPrivacy(epsilon=2, delta=1e-4, randomness="seed"), 3, tmp_path)
    assert 0 < found.empirical < found.stated <= 2


def test_canaries_expose_too_little_noise(tmp_path):
    found = audit(Dishonest(epsilon=2, delta=1e-4, randomness="seed"), 3, tmp_path)
    assert 1.99 < found.stated < found.empirical
