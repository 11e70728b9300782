"""Score a saved model on its own test set or on another."""

from collections.abc import Sequence

from fedsnn.cli.commands.model_options import add_run
from fedsnn.cli.composing.compose import compose
from fedsnn.cli.composing.overrides import key_of, values
from fedsnn.cli.console import Parser
from fedsnn.data import DataSource
from fedsnn.results.metrics import CLASS_F1, mean_text, metric_text, title
from fedsnn.settings import from_plain, to_plain


def main(arguments: Sequence[str]) -> None:
    """Print the score of each trial, and their mean."""
    parser = Parser("evaluate", __doc__)
    add_run(parser)
    parser.add_argument(
        "overrides", nargs="*", help="data and its keys, split, test_examples, engine, device"
    )
    options = parser.parse_intermixed_args(arguments)
    from fedsnn.models.rescoring import evaluate, require_changeable
    from fedsnn.models.saved_model import load_model
    from fedsnn.models.trials import unfinished_notice

    about_data = [item for item in options.overrides if key_of(item).partition(".")[0] == "data"]
    data = None
    if "data" in map(key_of, about_data):
        data = compose(*about_data).data
    elif about_data:
        own = to_plain(load_model(options.run, which=options.which).stored.data)
        data = from_plain(
            own | {key.removeprefix("data."): value for key, value in values(about_data).items()}, DataSource
        )
    changes = values([item for item in options.overrides if item not in about_data])
    require_changeable(changes)
    scores = evaluate(options.run, data, which=options.which, **changes)
    names = [name for name in scores[0].metrics if not name.startswith(CLASS_F1)]
    for score in scores:
        texts = [
            f"{title(name)} {metric_text(name, score.metrics[name])}"
            for name in names
            if name in score.metrics
        ]
        texts.append(f"loss {score.loss:.4f}")
        print(
            f"trial {score.trial}: {', '.join(texts)}, on {score.examples:,} examples (split={score.split})"
        )
    if len(scores) > 1 and not unfinished_notice(options.run):
        for name in (name for name in names if all(name in score.metrics for score in scores)):
            mean = mean_text(name, [score.metrics[name] for score in scores])
            print(f"{title(name)} {mean} (mean ± standard deviation)")
