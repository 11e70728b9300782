import pytest
import snntorch
import torch

from fedsnn import ALIF, LIF, UsageError
from fedsnn.snn.lif_step import LIFState, lif_step


def spike_train(model, currents):
    state, train = LIFState(*torch.zeros(3, *currents.shape[1:])), []
    for current in currents:
        state, _ = lif_step(model, state, current, width=0.5)
        train.append(state.spikes)
    return torch.stack(train)


@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_lif_spikes_as_snntorch_does(reset):
    currents = torch.randn(200, 30, generator=torch.Generator().manual_seed(0)) + 0.2
    neuron = snntorch.Leaky(beta=0.7, threshold=1.3, reset_mechanism=reset)
    expected = torch.stack([neuron(current)[0] for current in currents])
    assert 0.05 < expected.mean() < 0.5
    assert torch.equal(spike_train(LIF(decay=0.7, threshold=1.3, reset=reset), currents), expected)


def test_a_spike_raises_the_threshold_of_alif():
    # The threshold goes 1, 2, 1.5, 1.25, 2.125, while the potential is always 1.4.
    model = ALIF(decay=0, adaptation=1, adaptation_decay=0.5)
    assert spike_train(model, torch.full((5,), 1.4)).tolist() == [1, 0, 0, 1, 0]


def test_the_slope_falls_to_a_quarter_one_width_from_the_threshold():
    current = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    state, slope = lif_step(LIF(threshold=2), LIFState(*torch.zeros(3, 3)), current, width=0.5)
    state.spikes.sum().backward()
    assert state.spikes.tolist() == [0, 0, 1]
    assert slope.tolist() == current.grad.tolist() == [1 / 8, 1 / 2, 1 / 8]


@pytest.mark.parametrize("keys", [{"hidden": 0}, {"decay": 1}, {"topology": "sparse"}, {"adaptation": 0}])
def test_bad_settings_name_their_key(keys):
    with pytest.raises(UsageError, match=f"model.{next(iter(keys))}"):
        ALIF(**keys)
