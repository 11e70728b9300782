"""The local optimisers, in torch. Their state never leaves a client."""

import math

from torch import Tensor

from fedsnn.learning.minibatch.rule import MinibatchRule

SQUARE_DECAY = 0.999
EPSILON = 1e-8


def corrections(rule: MinibatchRule, update: int) -> tuple[float, float]:
    """The factor on the learning rate, and ε, once the correction for means that start at 0 is folded in."""
    spread = math.sqrt(1 - SQUARE_DECAY**update) if rule.optimizer == "adam" else 1.0
    return spread / (1 - rule.momentum**update), EPSILON * spread


def direction(rule: MinibatchRule, moments: Tensor, gradient: Tensor, epsilon: Tensor) -> Tensor:
    """Update `moments` (clients × moments × weights) in place, and give the direction of steepest ascent.

    m ← momentum · m + (1 − momentum) · g             sgd:  m
    s ← 0.999 · s + 0.001 · g²                        adam: m / (√s + ε)
    """
    mean = moments[:, 0].lerp_(gradient, 1 - rule.momentum)
    if rule.optimizer == "sgd":
        return mean
    square = moments[:, 1].mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
    return mean / square.sqrt().add_(epsilon)
