"""From noise to ε and back, through dp-accounting. Every approximation errs towards a larger ε."""

import logging
import math
import sys
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

from fedsnn.errors import UsageError

LEAST_NOISE, MOST_NOISE = 1e-3, 1e6
MOST_ROUNDS = 100_000  # the time and memory that accounting takes grow with them
LEAST_PLD_NOISE = 0.1  # below this, privacy losses overflow the distribution's grid


@dataclass(frozen=True)
class Accountant:
    """The account of up to `rounds` Gaussian mechanisms, each of which includes a client with a `chance`.

    A noise is a standard deviation, in units of the sensitivity.
    """

    chance: float
    rounds: int
    delta: float
    method: Literal["pld", "rdp"]

    def epsilon(self, noise: float, rounds: int) -> float:
        """The ε that the first `rounds` spend."""
        return _epsilon(self, noise, rounds, 1.0) if rounds else 0.0

    def noise(self, epsilon: float) -> float:
        """About the least noise at which all the rounds spend no more than `epsilon`."""
        return _noise(self, epsilon)


@lru_cache(maxsize=1024)
def _epsilon(accountant: Accountant, noise: float, rounds: int, coarseness: float) -> float:
    dp, chance, delta = _library(), accountant.chance, accountant.delta
    if accountant.method == "rdp" or noise < LEAST_PLD_NOISE:
        event = dp.PoissonSampledDpEvent(chance, dp.GaussianDpEvent(noise))
        return float(dp.rdp.RdpAccountant().compose(event, rounds).get_epsilon(delta))
    if chance == 1:  # Gaussians then compose to one, whose ε has a closed form
        return float(dp.get_epsilon_gaussian(noise / math.sqrt(rounds), delta))
    # The grid's error grows as rounds · interval², so this keeps it near 1e-4.
    interval = max(0.01 / math.sqrt(accountant.rounds), 1e-4) * max(coarseness, noise**-2)
    return float(_one_round(noise, chance, interval).self_compose(rounds).get_epsilon_for_delta(delta))


@lru_cache(maxsize=4)
def _one_round(noise: float, chance: float, interval: float) -> Any:
    distribution = _library().pld.privacy_loss_distribution.from_gaussian_mechanism
    return distribution(noise, sampling_prob=chance, value_discretization_interval=interval)


@lru_cache(maxsize=64)
def _noise(accountant: Accountant, epsilon: float) -> float:
    from scipy.optimize import brentq

    coarseness = min(max(4 * epsilon, 1.0), 10.0)

    def excess(log_noise: float) -> float:
        return _epsilon(accountant, math.exp(log_noise), accountant.rounds, coarseness) / epsilon - 1

    start, stride = 0.0, math.copysign(math.log(2), excess(0.0))
    while excess(start + stride) * stride > 0:
        start += stride
        if not LEAST_NOISE < math.exp(start) < MOST_NOISE:
            raise UsageError(f"No noise gives privacy.epsilon={epsilon:g} in this run. Choose another ε.")
    noise = math.exp(brentq(excess, start, start + stride, xtol=1e-4))
    # The search was on a coarse grid. What counts is the ε that the run will report.
    while accountant.epsilon(noise := float(f"{noise * 1.0006:.5g}"), accountant.rounds) > epsilon:
        pass
    return noise


@cache
def _library() -> Any:
    """Import dp-accounting under the real stderr, since its absl would later close any other one."""
    with redirect_stderr(sys.__stderr__):
        import dp_accounting

    logging.getLogger("absl").addFilter(_is_not_about_a_skipped_order)
    return dp_accounting


def _is_not_about_a_skipped_order(record: logging.LogRecord) -> bool:
    """RDP takes the best of many orders, so ε stays true without one."""
    return "Excluding this order" not in str(record.msg)
