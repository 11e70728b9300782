"""Building privacy and the secure sum into a trial's federation."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, ClassVar

from fedsnn.errors import UsageError
from fedsnn.federation.guard import Guard
from fedsnn.federation.privacy.accountant import MOST_ROUNDS, Accountant
from fedsnn.federation.privacy.central import PlainNoisySum
from fedsnn.federation.privacy.local import OwnNoise
from fedsnn.federation.privacy.participation import PrivateParticipation
from fedsnn.federation.privacy.public_mask import PublicUplink
from fedsnn.federation.privacy.randomness import Secret
from fedsnn.federation.privacy.settings import CentralPrivacy, GaussianPrivacy, LocalPrivacy, Privacy
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.stages.stage import Stage

TURNS_QUANTILE = 0.99  # of a client's number of turns, which is the default limit
LARGEST_NOISE = 10  # standard deviations, for which a secure sum leaves room


@dataclass(frozen=True, kw_only=True)
class NonStoppingGuard(Guard):
    """A guard that never ends a run because of its clients, since that would tell of their data."""

    gives_up: ClassVar[bool] = False


def protected(
    spec: FederationSpec, privacy: Privacy, secure_sum: bool, secret: Secret | None = None
) -> FederationSpec:
    """The spec with the stages that these settings ask for, after the user's own.

    `secret` is the trial's, where it has one already.
    """
    if not isinstance(privacy, GaussianPrivacy) and not secure_sum:
        return spec
    _require_extra(privacy, secure_sum)
    if len(spec.whole.selector.buffers):
        raise UsageError(
            "This model has buffers, such as batch-norm statistics, which would leave the clients "
            "unprotected by privacy and secure_sum. Use a normalisation without them, such as GroupNorm."
        )
    if isinstance(privacy, GaussianPrivacy) and spec.guard.enabled:
        spec = replace(spec, guard=NonStoppingGuard(on_fault="warn", limit=spec.guard.limit))
    if isinstance(privacy, GaussianPrivacy) and spec.timetable.rounds > MOST_ROUNDS:
        raise UsageError(
            f"A private run can have at most {MOST_ROUNDS:,} rounds, and this one has "
            f"{spec.timetable.rounds:,}. Lower rounds or examples, or raise tau."
        )
    secret = (secret or Secret()) if privacy.is_secret else None
    if isinstance(privacy, CentralPrivacy):
        return _central(spec, privacy, secure_sum, secret)
    if isinstance(privacy, LocalPrivacy):
        return _local(spec, privacy, secure_sum, secret)
    return replace(spec, stages=(*spec.stages, _secure_mean(spec)))


def _central(
    spec: FederationSpec, privacy: CentralPrivacy, secure_sum: bool, secret: Secret | None
) -> FederationSpec:
    participation, chance = spec.participation, spec.participation.chance(spec.clients)
    if chance < 1 and secret:
        participation = PrivateParticipation(**vars(participation), secret=secret)
    # A client's memory would carry its data into rounds that did not draw it.
    accountant = _accountant(privacy, chance if spec.stateless else 1.0, spec.timetable.rounds)
    stage: Stage = PlainNoisySum(
        privacy=privacy,
        secret=secret,
        accountant=accountant,
        expected_clients=chance * spec.clients,
        mask_entries=_mask_entries(spec),
    )
    if secure_sum:
        from fedsnn.federation.privacy.masked_central import MaskedNoisySum, grid_levels

        levels = grid_levels(spec.clients, spec.whole.selector.everything.size)
        stage = MaskedNoisySum(**vars(stage), levels=levels)
    return replace(spec, stages=(*spec.stages, stage), participation=participation)


def _local(
    spec: FederationSpec, privacy: LocalPrivacy, secure_sum: bool, secret: Secret | None
) -> FederationSpec:
    participation, rounds = spec.participation, spec.timetable.rounds
    turns = min(privacy.turns or (rounds if privacy.noise else _likely_turns(spec)), rounds)
    if turns < rounds or (secret and participation.chance(spec.clients) < 1):
        participation = PrivateParticipation(**vars(participation), secret=secret, turns=turns)
    accountant = _accountant(privacy, 1.0, turns)
    multiplier = privacy.multiplier(accountant)
    noise = OwnNoise(privacy=privacy, secret=secret, accountant=accountant, multiplier=multiplier)
    stages = (*spec.stages, noise)
    if secure_sum:
        limit = privacy.clip * (1 + LARGEST_NOISE * multiplier)
        stages = (*stages, _secure_mean(spec, limit=limit))
    return replace(spec, stages=stages, participation=participation)


def _secure_mean(spec: FederationSpec, **settings: Any) -> Stage:
    from fedsnn.federation.privacy.secure_sum import SecureMean

    return SecureMean(mask_entries=_mask_entries(spec), **settings)


def _likely_turns(spec: FederationSpec) -> int:
    from scipy.stats import binom

    participation, clients = spec.participation, spec.clients
    chance = max(participation.chance(clients), participation.cohort_size(clients) / clients)
    return max(int(binom.ppf(TURNS_QUANTILE, spec.timetable.rounds, chance)), 1)


def _accountant(privacy: GaussianPrivacy, chance: float, rounds: int) -> Accountant:
    return Accountant(chance, rounds, privacy.delta, privacy.accountant)


def _mask_entries(spec: FederationSpec) -> int | None:
    return spec.whole.uplink_entries if type(spec.uplink) is PublicUplink else None


def _require_extra(privacy: Privacy, secure_sum: bool) -> None:
    wanted = {"dp_accounting": isinstance(privacy, GaussianPrivacy), "cryptography": secure_sum}
    for module, is_wanted in wanted.items():
        if is_wanted and not find_spec(module):
            raise UsageError('privacy and secure_sum need their extra: pip install ".[privacy]".')
