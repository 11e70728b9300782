"""Whether a finished trial has learnt anything: what became of its updates, and whether it diverged."""

from typing import Any

import numpy as np

from fedsnn.data.answers import scored_targets
from fedsnn.federation.accounts.ledger import Fate, Ledger
from fedsnn.federation.guard import Unresumable
from fedsnn.models.scoring import BATCH, score
from fedsnn.monitoring.logs import log
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup

DIVERGED = 2.0  # times the loss of an untrained network
COMMON_SHARE = 0.75  # of the targets, from which one class makes an accuracy misleading
CAUSES = {
    Fate.ERASED: "the channel lost them. Lower channel.loss",
    Fate.LATE: "they came after clock.deadline. Raise that",
    Fate.UNSOUND: "the guard turned them away. Lower rule.lr",
    Fate.VOID: "their rounds were void, as too few of each cohort arrived",
}
NONE_SENT = "no client sent one, as all were away or missed the model. Check participation and channel"


class NothingLearned(Unresumable):
    """A trial whose model no update has reached."""


def outcome(setup: Setup, ledger: Ledger, loss: float | None) -> dict[str, Any]:
    """The summary's counts of used and lost updates, and its `diverged`. Raises `NothingLearned`."""
    if not setup.plan.config.federates:
        return dict.fromkeys(("updates_used", "updates_lost", "diverged"))
    used, sent = int(ledger.fates[Fate.USED]), int(ledger.fates.sum())
    if ledger.knows_fates and not used:
        cause = CAUSES[Fate(int(ledger.fates.argmax()))] if sent else NONE_SENT
        message = f"Trial {setup.trial}: no update reached the model, of {sent:,} sent: {cause}."
        if not setup.plan.guarantee:
            raise NothingLearned(message)
        log.warning(message)  # which stays private, since ε does not cover who was heard
    # A client's own model has a large loss on the classes that it has never seen, without diverging.
    untrained = _untrained_loss(setup) if loss is not None and setup.plan.config.has_global_model else None
    if diverged := None if loss is None or untrained is None else bool(loss > DIVERGED * untrained):
        timetable = setup.plan.timetable
        log.warning(
            f"Trial {setup.trial} has diverged: its loss is {loss:.3g}, and an untrained network's is "
            f"{untrained:.3g}. {setup.plan.config.strategy.cure(timetable.lr, timetable.tau)}"
        )
    counts = (used, sent - used) if ledger.knows_fates else (None, None)
    return {"updates_used": counts[0], "updates_lost": counts[1], "diverged": diverged}


def warn_of_common_class(plan: Plan, accuracy: float | None) -> None:
    """Warn if an accuracy looks good only because most targets are of one class."""
    if accuracy is None or plan.metric.name != "accuracy" or plan.store.task != "classes":
        return
    counts = np.bincount(scored_targets(plan.evaluation_sets[plan.config.split]), minlength=1)
    share = counts.max() / max(counts.sum(), 1)
    # It has not even mended a quarter of the errors of one constant answer.
    if share >= COMMON_SHARE and accuracy < share + (1 - share) / 4:
        log.warning(
            f"Always answering {plan.store.classes[counts.argmax()]} would score {share:.1%}, and this trial "
            f"scores {accuracy:.1%}. Go by metric=f1, which weighs all classes alike."
        )


def _untrained_loss(setup: Setup) -> float:
    """The loss of new weights. It hardly depends on the examples, so a sample of them is enough."""
    examples = setup.plan.evaluation_sets[setup.plan.config.split]
    sample = examples.take(np.arange(0, len(examples), -(-len(examples) // BATCH)))
    weights = setup.engine.initial_parameters(setup.seeds.generator("untrained"))
    return score(setup.engine, weights, sample, setup.seeds).loss
