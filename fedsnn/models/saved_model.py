"""Trained models: saving and opening them, and all that can be done with one."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import Spikes, Store, spike_digests
from fedsnn.data.examples import listed
from fedsnn.data.names import matching_class
from fedsnn.data.poisson import poisson_of
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Rule, Task
from fedsnn.learning.stack_rule import StackRule
from fedsnn.models.adapting import Adaptation
from fedsnn.models.history import HISTORY_FILE, History, leave_out_trained
from fedsnn.models.own_data import find_own_store, plan_on
from fedsnn.models.prediction import Prediction, Predictor, Trace
from fedsnn.models.recordings import checked_spikes, encoded, encoded_in_pieces
from fedsnn.models.stored_config import DATA, NETWORK, StoredConfig
from fedsnn.models.streaming import Stream, Streaming
from fedsnn.names import allowed, allowing
from fedsnn.planning.config import Config
from fedsnn.planning.description import layout_identity
from fedsnn.planning.platform import one_thread
from fedsnn.planning.setup import Setup
from fedsnn.results.arrays import open_arrays, write_arrays
from fedsnn.results.guarantee import Guarantee
from fedsnn.results.private_folder import public_header
from fedsnn.results.run_folder import PRIVATE_FOLDER, RunFolder
from fedsnn.seeds import Seeds
from fedsnn.settings import differences, from_plain, to_plain
from fedsnn.snn.model import Model
from fedsnn.snn.stack import Layered

if TYPE_CHECKING:
    import torch

Which = Literal["final", "best", "personal"]
_NEEDS = {
    "final": "a finished trial",
    "best": "a finished trial of a run with rounds and with validation above 0",
    "personal": "a finished trial of a strategy that keeps personal models, such as fedper or ditto",
}


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A trained network, or one for each client, with the encoding and the classes of its data."""

    stored: StoredConfig = field(repr=False)
    trial: int
    step: int
    tensors: dict[str, NDArray[np.float32]]  # each with a first axis of models: one, or one for each client
    data: dict[str, Any]  # the sizes, classes, encoding and fingerprint of the data that it was trained on
    layout: dict[str, str]
    path: Path
    faulty: list[int]  # clients that the guard found at fault, whose models no accuracy counts
    clients: list[int] | None = None  # whose each model is, counted from 1; None for a global model
    is_adapted: bool = False
    _history: History | None = field(default=None, repr=False)  # where the files do not tell it

    @property
    def config(self) -> Config:
        """The config of its run. Your own components in it need `allow`; without, monitors are left out."""
        return self.stored.whole

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the outputs."""
        return tuple(self.data["classes"])

    @property
    def rule(self) -> Rule:
        """The rule that trained it."""
        return self.stored.for_network.rule

    @property
    def network(self) -> Model:
        """The settings of its network, which are the `model` of its run."""
        return self.stored.for_network.model or self.rule.default_model()

    def predict(self, recordings: Any, **keys: Any) -> list[Any]:
        """Answer one recording or several: paths, arrays of events or samples, or spikes.

        Each example gets a `Prediction` of its class. With other targets, each example or each step gets an
        `Estimate`. `keys` are those of `data` that say how to read a recording, such as `time_unit`.
        """
        if (coding := self._coding) and coding.per_step:
            pieces, names, ends_ms = encoded_in_pieces(recordings, self.data, keys)
            with one_thread():
                return self._predictor(pieces).estimates_over_time(names, ends_ms, coding)
        examples, names = self.encode(recordings, **keys)
        with one_thread():
            if coding:
                return self._predictor(examples).estimates(names, coding)
            shares = self._predictor(examples).shares()
        return [
            Prediction(name, self.classes[output], output, own[output], tuple(own))
            for name, output, own in zip(names, shares.argmax(1).tolist(), shares.tolist(), strict=True)
        ]

    def trace(self, recording: Any) -> Trace:
        """Every layer's spikes and potentials during one recording."""
        example, _ = self.encode(recording)
        if len(example) != 1:
            raise UsageError(
                f"trace takes one example, and this gives {len(example):,}. "
                "Choose one, as in model.trace(model.encode(recording)[0].take([0]))."
            )
        predictor = self._predictor(example)
        with one_thread():
            layers = predictor.layers()
            answer = None if self._coding else self.classes[predictor.shares().argmax()]
        return Trace(example.dense()[0], layers, self.data["dt_ms"], self.classes, answer)

    def stream(self, *, lr: float | None = None, deltas: int | None = None) -> Stream:
        """The model on a live signal: its `push(samples)` answers, and `push(samples, targets)` also learns.

        It takes a step of Adam every `deltas` steps, by default as often as the run did. By default `lr` is
        the run's, lowered to suit a batch of one. After a run with SGD, it follows Adam's default.
        """
        task = self.task(engine="auto")
        if not (task.by_step and isinstance(self.rule, StackRule) and isinstance(self.network, Layered)):
            raise UsageError(
                "stream() needs a stack that was trained with stream=true or with a target at each step, "
                "by rule=eprop, ottt or bptt. Any model can predict a whole file."
            )
        settings = from_plain({"lr": lr, "deltas": deltas}, Streaming)
        class_weights = (self.stored.plain.get("objective") or {}).get("class_weights")
        task = replace(task, objective=Objective(class_weights=class_weights))
        return Stream(
            settings, self.rule, self.network, task, self._only_weights(), self.data, self._streamed
        )

    def _streamed(self, weights: Vector) -> "SavedModel":
        """This model with a stream's weights. Its history is incomplete, as pushed samples are not listed."""
        tensors, history = self._engine.layout.views(weights[None]), replace(self.history(), complete=False)
        return replace(self, tensors=tensors, is_adapted=True, _history=history)

    def encode(self, recordings: Any, **keys: Any) -> tuple[Spikes, list[str]]:
        """Recordings as the model's inputs, and a name for each example. A long signal gives several."""
        if isinstance(recordings, Spikes):
            return checked_spikes(recordings, self.data)
        return encoded(recordings, self.data, self.encoding, keys)

    def as_module(self) -> "torch.nn.Module":
        """A new torch module with these weights. It maps examples × steps × inputs to logits."""
        import torch

        from fedsnn.nn import PoissonSpikes

        module, poisson = self._engine.as_module(self._only_weights()), self.task().poisson
        return (
            torch.nn.Sequential(PoissonSpikes(signed=poisson == "signed"), module).eval()
            if poisson
            else module
        )

    def export_nir(self, path: str | Path, importer: Literal["nir", "snntorch", "norse"] = "nir") -> None:
        """Write a LIF network in the Neuromorphic Intermediate Representation, for this importer to run."""
        from fedsnn.models.nir import export_model

        if self.task().by_step:
            raise UsageError("A model that answers at each step cannot be exported. Use its stream().")
        export_model(
            self.network,
            self.task(),
            self._only_weights(),
            self.data["dt_ms"],
            Path(path).expanduser(),
            importer,
        )

    def of_client(self, client: int) -> "SavedModel":
        """One client's model out of several. Clients count from 1, as in `load_clients` and the log."""
        if self.clients is None:
            raise UsageError(f"{self.path} holds a global model, and none of any client's own.")
        if client not in self.clients:
            raise UsageError(
                f"{self.path} has no model of client {client}, only of {listed(self.clients)}. "
                "Clients count from 1."
            )
        row = self.clients.index(client)
        tensors = {name: tensor[row : row + 1] for name, tensor in self.tensors.items()}
        return replace(
            self, tensors=tensors, clients=[client], faulty=[client] if client in self.faulty else []
        )

    def adapted(
        self,
        recordings: Any,
        labels: Iterable[str | int],
        *,
        epochs: float = 20,
        lr: float | None = None,
        only: Literal["readout"] | Sequence[str] | None = None,
        seed: int = 0,
    ) -> "SavedModel":
        """A new model that has also learnt from these recordings, by the rule that trained this one.

        `labels` are names of classes, one for each example that `encode` makes. `lr` is the run's by
        default. `only` is "readout" or a list of tensors, and freezes all the others.
        """
        if self._coding:
            raise UsageError(
                "adapted takes one class for each example. For other targets, train with init_from, or push "
                "them to the model's stream()."
            )
        rate = self.rule.lr if lr is None else lr
        settings = from_plain({"epochs": epochs, "lr": rate, "only": only, "seed": seed}, Adaptation)
        examples, _ = self.encode(recordings)
        outputs = self.outputs_of([labels] if isinstance(labels, str) else labels)
        if len(outputs) != len(examples):
            raise UsageError(
                f"The recordings give {len(examples):,} examples, and there are {len(outputs):,} labels. "
                "model.encode(recordings) names the examples."
            )
        examples, history = replace(examples, labels=outputs), self.history()
        with one_thread():
            weights = settings.train(self._engine, self.rule, self.task(), self._only_weights(), examples)
        return replace(
            self,
            tensors=self._engine.layout.views(weights[None]),
            is_adapted=True,
            _history=replace(history, other=np.union1d(history.other, spike_digests(examples))),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new model file, and beside it the list of the recordings that the model has learnt from."""
        path = Path(path).expanduser()
        for taken in filter(Path.exists, (path, self._history_beside(path))):
            raise UsageError(f"{taken} exists, and a model never overwrites a file. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.history().write(self._history_beside(path))
        header = _header(replace(self, data=self.data | {"encoding": self.encoding}))
        write_arrays(path, "model", public_header(header) if self._is_private else header, [self.tensors])

    def write(self, path: Path) -> None:
        """Write just the model's file, as a run does. `save` is the way to keep a model of your own."""
        write_arrays(path, "model", _header(self), [self.tensors])

    @property
    def _is_private(self) -> bool:
        return Guarantee.of(self.stored.plain) is not None

    def _history_beside(self, path: Path) -> Path:
        return path.with_name(f"{path.stem}.{f'{PRIVATE_FOLDER}.' * self._is_private}{HISTORY_FILE}")

    def weights(self, layout: Layout) -> list[Vector]:
        """Each model's weights as one vector, if they fit this layout."""
        if found := differences(self.layout, layout_identity(layout)):
            raise UsageError(f"The model in {self.path} does not fit these settings: {'; '.join(found)}.")
        count = len(next(iter(self.tensors.values())))
        return [
            layout.flatten({name: tensor[index] for name, tensor in self.tensors.items()})
            for index in range(count)
        ]

    def task(self, **changes: Any) -> Task:
        """The task that its network is built for."""
        names = ("inputs", "steps", "density", "values", "still", "mean_square")
        task = Task(
            **{name: self.data[name] for name in names},
            classes=len(self.classes),
            shape=tuple(self.data["shape"]),
            seeds=Seeds((self.stored.for_network.seed, self.trial)),
            deltas=self.stored.for_network.deltas,
            stream=self.stored.for_network.stream,
            engine=self.stored.for_network.engine,
        )
        if coding := self._coding:
            task = replace(task, task=coding.task, per_step=coding.per_step)
        if poisson := poisson_of(self.data["encoding"]):
            task = replace(task, poisson=poisson, values=False, still=False)
        return replace(task, **changes)

    def outputs_of(self, classes: Iterable[Any]) -> NDArray[np.int64]:
        """The output that stands for each of these classes, which are matched by name."""
        names = [str(name.item() if hasattr(name, "item") else name) for name in classes]
        known = {name: matching_class(name, self.classes) for name in set(names)}
        if unknown := sorted(name for name, match in known.items() if match is None):
            raise UsageError(
                f"The model has no output for the classes {listed(unknown)}. It knows {listed(self.classes)}."
            )
        return np.array([self.classes.index(str(known[name])) for name in names], np.int64)

    @property
    def encoding(self) -> dict[str, Any] | None:
        """How its recordings became spikes. A model of format 1 can tell only while its data is there."""
        return self.data["encoding"] or (self._own_store.encoding if self._own_store else None)

    def history(self, own_store: Store | None = None) -> History:
        """The recordings that it has learnt from. Without a stored list, its own data tells them."""
        if self._history:
            return self._history
        places = [self._history_beside(self.path), self.path.with_name(f"{self.path.stem}.{HISTORY_FILE}")]
        if self.path.parent.name == f"trial_{self.trial}" and self.path.stem in get_args(Which):
            places.append(RunFolder(self.path.parent.parent).contents / HISTORY_FILE)
        if stored := next(filter(Path.is_file, places), None):
            return History.read(stored)
        earlier = self._earlier_history()
        if not self.stored.allows(*DATA, *NETWORK) or (store := own_store or self._own_store) is None:
            return History(other=earlier.trained, complete=False)
        plan = plan_on(store, self.stored.for_network)
        leave_out_trained(plan, earlier.trained)
        return replace(History.of_run(plan, earlier), complete=earlier.complete and not self.is_adapted)

    def _earlier_history(self) -> History:
        if not (source := self.stored.plain["init_from"]):
            return History()
        with suppress(UsageError):
            earlier = load_model(source, allow=self.stored.allow)
            # The folder may since have been filled by a later run, even by this very one.
            if earlier.path.stat().st_mtime_ns < self.path.stat().st_mtime_ns:
                return earlier.history()
        return History(complete=False)

    @cached_property
    def _own_store(self) -> Store | None:
        if not self.stored.allows("data", *NETWORK):
            return None
        return find_own_store(self.stored.for_network, self.data["fingerprint"])

    @cached_property
    def _coding(self) -> TargetCoding | None:
        return TargetCoding.of(self.data["encoding"])

    @cached_property
    def _scored(self) -> NDArray[np.uint64]:
        return self.history().scored

    @cached_property
    def _engine(self) -> Engine:
        return self.rule.build(self.network, self.task())

    def _only_weights(self) -> Vector:
        weights, *others = self.weights(self._engine.layout)
        if others:
            raise UsageError(
                f"{self.path} has no global model, but one for each of {len(others) + 1:,} clients. "
                "Choose one with --client N, or in Python with of_client(N)."
            )
        return weights

    def _predictor(self, examples: Spikes) -> Predictor:
        return Predictor(self._engine, self._only_weights(), self.task().seeds, self._scored, examples)


def save_model(
    path: Path,
    setup: Setup,
    models: NDArray[np.float32],
    step: int,
    faulty: Sequence[int] = (),
    clients: Sequence[int] | None = None,
) -> None:
    """Write a trial's global model, or one for each of `clients`, which are given as indices from 0.

    Without rounds, the models are by default those of every client.
    """
    config, layout = setup.plan.config, setup.layout
    if clients is None and not config.federates:
        clients = range(len(models))
    model = SavedModel(
        stored=StoredConfig(to_plain(config), path),
        trial=setup.trial,
        step=step,
        tensors=layout.views(models),
        data=data_of(setup),
        layout=layout_identity(layout),
        path=path,
        faulty=[int(client) + 1 for client in faulty],
        clients=None if clients is None else [int(client) + 1 for client in clients],
    )
    model.write(path)


def data_of(setup: Setup) -> dict[str, Any]:
    """What a model records of the data that it is trained on."""
    names = (
        "inputs",
        "steps",
        "shape",
        "classes",
        "dt_ms",
        "encoding",
        "fingerprint",
        "validation_fingerprint",
    )
    data = {name: getattr(setup.plan.store, name) for name in names}
    # Under privacy the task has public figures in place of those of the training split.
    data |= {name: getattr(setup.task, name) for name in ("density", "mean_square", "values", "still")}
    if setup.task.poisson:  # the model is given pictures, and draws their spikes itself
        data |= {"values": True, "still": True}
    return data


def _header(model: SavedModel) -> dict[str, Any]:
    return {
        "config": model.stored.plain,
        "trial": model.trial,
        "step": model.step,
        "faulty": model.faulty,
        "clients": model.clients,
        "adapted": model.is_adapted,
        "layout": model.layout,
        "tensors": list(model.tensors),
        "data": model.data,
    }


def load_model(
    path: str | Path, trial: int = 0, which: Which = "final", *, allow: Iterable[str] = ()
) -> SavedModel:
    """Open a model file, or the final, best or personal models of a trial in a run's folder.

    Opening imports nothing. If the network is made of your own classes, using it needs their modules in
    `allow`.
    """
    path = Path(path).expanduser()
    if which not in _NEEDS:
        raise UsageError(f"which={which!r} is not valid: choose from {listed(_NEEDS)}.")
    if path.is_dir():
        folder = RunFolder(path)
        path = folder.trial(trial) / f"{which}.h5"
        if not path.exists():
            folder.read_config()  # which says so if this is a sweep, or no run at all
            raise UsageError(f"{path} does not exist: a {which} model needs {_NEEDS[which]}.")
    with open_arrays(path, "model") as file:
        header, tensors = file.header, file.read()
    with allowing(allow):
        stored = StoredConfig(header["config"], path, allowed())
    return SavedModel(
        stored=stored,
        trial=header["trial"],
        step=header["step"],
        tensors={name: tensors[name] for name in header["tensors"]},
        data=header["data"],
        layout=header["layout"],
        path=path,
        faulty=header["faulty"],
        clients=header["clients"],
        is_adapted=header["adapted"],
    )
