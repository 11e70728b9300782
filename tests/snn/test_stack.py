"""Stacks as the config describes them."""

import math

import numpy as np
import pytest

import fedsnn
from fedsnn import BPTT, OTTT, Layer, Seeds, Stack, Task, UsageError
from fedsnn.settings import from_plain, to_plain

pytestmark = pytest.mark.slow

PICTURES = Task(inputs=3072, classes=10, steps=4, density=0.2, seeds=Seeds((0,)), shape=(32, 32, 3))


def test_vgg_has_the_weights_of_vgg9():
    shapes = BPTT().build(fedsnn.compose("rule=bptt", "model=vgg").model, PICTURES).layout.shapes
    channels = [3, 64, 64, 128, 128, 256, 256, 256]
    expected = 9 * np.dot(channels[:-1], channels[1:]) + 4 * 4 * 256 * 1024 + 1024 * 10
    assert sum(math.prod(shape) for shape in shapes.values() if len(shape) > 1) == expected


def test_a_stack_of_one_layer_is_model_lif():
    stack = Stack(layers=[{"size": 128, "recurrent": True}], surrogate="fast_sigmoid")
    engines = [OTTT().build(model, PICTURES) for model in (stack, fedsnn.LIF(topology="recurrent"))]
    for engine in engines:
        assert list(engine.layout.shapes) == ["input", "recurrent", "bias", "readout", "readout_bias"]
    np.testing.assert_array_equal(*(each.initial_parameters(np.random.default_rng(0)) for each in engines))


def test_layers_and_neurons_are_set_from_the_command_line():
    keys = "rule=ottt model=conv model/neuron=alif model.neuron.learn=true model.layers.0.size=8"
    model = fedsnn.compose(*keys.split(), "+model.layers.1.neuron={_target_:fedsnn.AdLIFNeuron}").model
    assert model.neuron == fedsnn.ALIFNeuron(learn=True)
    assert model.layers == (
        Layer(size=8, kernel=5, stride=2),
        Layer(size=32, kernel=3, stride=2, neuron=fedsnn.AdLIFNeuron()),
    )
    assert from_plain(to_plain(model), fedsnn.Model) == model
    assert fedsnn.compose("rule=ottt", "model=mlp").model == Stack()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "1 to 64 layers"),
        ([{"size": 0}], "model.layers.size=0"),
        ([{"size": 4, "kernal": 3}], "Did you mean model.layers.kernel"),
        ([{"kernel": 3}], "size"),
        ([{"size": 4, "pool": 2}], "only to a layer with a kernel"),
        ([{"size": 4, "kernel": 3, "recurrent": True}], "only a dense layer"),
        ([{"size": 4, "kernel": 3, "padding": 3}], "less than the kernel"),
        ([{"size": 4}, {"size": 4, "kernel": 3}], "Layer 2 .* follows a dense layer"),
        ([{"size": 4, "kernel": 3, "pool": 8}] * 2, "Layer 2 .* 4 × 4 places"),
        ([{"size": 4, "kernel": 33, "padding": 0}], "Layer 1 .* 32 × 32 places"),
        ([{"size": 1}, {"size": 4, "standardise": True}], "too few to standardise"),
    ],
)
def test_layers_that_cannot_work_are_named(layers, message):
    with pytest.raises(UsageError, match=message):
        BPTT().build(Stack(layers=layers), PICTURES)


@pytest.mark.parametrize("name", ["writers", "commands", "sports", "qtdb", "heartbeats", "air"])
def test_a_benchmark_is_online_by_default_and_takes_another_rule_on_the_same_network(name):
    default, other = (
        fedsnn.compose(f"experiment={name}", "data.source=x", *keys) for keys in ([], ["rule=bptt"])
    )
    assert type(default.rule) in (fedsnn.EProp, OTTT)
    assert (type(other.rule), other.model) == (BPTT, default.model)
    assert fedsnn.compose(f"experiment={name}", "data.source=x", "model=mlp").model == Stack()


@pytest.mark.parametrize("name", ["writers", "commands", "sports", "private_writers"])
def test_a_choice_on_the_command_line_wins_over_the_benchmarks_own(name):
    def composed(*keys):
        return fedsnn.compose(f"experiment={name}", "data.source=x", *keys)

    assert composed("augment=none").augment == fedsnn.Augmentation()
    assert composed("model=vgg").model == fedsnn.compose("rule=bptt", "model=vgg").model
    for choice, fraction in {"full": 1, "sampled": 0.5}.items():
        participation = composed(f"participation={choice}").participation
        assert (participation.count, participation.fraction) == (None, fraction)
    assert composed("participation=sampled", "participation.count=3").participation.count == 3
