"""What a site says that it will send, and how it computes that."""

import pytest

import fedsnn
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from fedsnn.sites.disclosure import Disclosure
from tests.training.signals import source_of, switching, wave


def announced(data, **keys):
    setup = Setup(Plan(fedsnn.Config(data=data, rule=fedsnn.BPTT(), **keys)), 0)
    return "\n".join(Disclosure(setup.description).lines(10))


@pytest.mark.parametrize("norm", [None, "batch"])
def test_a_site_says_that_it_sends_batch_norm_statistics(tiny_data, norm):
    model = fedsnn.Stack(layers=[{"size": 4, "norm": norm}])
    assert ("statistics" in announced(tiny_data, model=model)) == bool(norm)


@pytest.mark.parametrize(
    ("signal", "options", "stream"),
    [(switching, {"task": "classes"}, True), (wave, {"per_step": False, "horizon_ms": 100}, False)],
)
def test_a_methods_parts_are_found_for_any_kind_of_target(tmp_path, signal, options, stream):
    data = source_of(signal, tmp_path, samples=200, **options)
    assert "attaches: control" in announced(data, strategy=fedsnn.Scaffold(), stream=stream)


def test_a_site_on_a_gpu_computes_as_exactly_as_a_run(folder, tiny_data, monkeypatch):
    import torch

    seen = []

    def take_part(_, site):
        seen.append((torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()))
        site.model_path = folder.path

    monkeypatch.setattr("fedsnn.sites.dialling.take_part", take_part)
    fedsnn.join(folder.path / "anna.invite", tiny_data, device="meta")
    assert seen == [(False, True)]
