"""The server's interface to its sites, which take the place of a simulation's worker ranks."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

import fedsnn
from fedsnn.data import Digits
from fedsnn.errors import Interrupted
from fedsnn.federation.needs import Need
from fedsnn.federation.states import unnest
from fedsnn.federation.wire import MalformedMessage
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.models.saved_model import data_of
from fedsnn.monitoring.logs import log, public_log
from fedsnn.planning.claims import claims_of
from fedsnn.planning.setup import Setup
from fedsnn.runtime.remote import RemoteClients
from fedsnn.runtime.signals import StopRequest
from fedsnn.sites import messages, requests
from fedsnn.sites.disclosure import Disclosure
from fedsnn.sites.hub import Hub
from fedsnn.sites.invitations import ServerFolder

FAREWELL_SECONDS = 20  # for a site that is away when the run ends
RETRY_SECONDS = 1
Answer = TypeVar("Answer")


class RemoteSites(RemoteClients):
    """The sites of a run, by their numbers. Every answer is checked here before anything else sees it."""

    def __init__(self, settings: Any, setup: Setup, stop: StopRequest) -> None:
        self._settings, self._stop, self.names = settings, stop, settings.names
        self.disclosure, self._trial = Disclosure(setup.description), setup.trial
        config, folder = setup.plan.config, ServerFolder(settings.folder)
        needs = set().union(*(claims.needs for claims in claims_of(config).values()))
        self._waits = bool(needs & {Need.DELIVERY, Need.BLIND_ARRIVAL})
        self._needs_all = Need.DELIVERY in needs and config.secure_sum
        self._least = max(settings.least, 2 * config.secure_sum)
        self._booked = np.zeros((2, len(self.names)), np.int64)
        listen = settings.listen or folder.address
        self._hub = Hub(folder, listen, _welcomes(setup, self.names), self.disclosure.largest_answer)
        public_log.info(f"Listening on {listen} for {', '.join(self.names)}.")

    def start(self, setup: Setup, weights: Vector, records: object) -> None:
        self._trial = setup.trial

    def await_start(self) -> None:
        """Wait until enough sites have joined for the first round."""

        def are_there() -> bool:
            invited = self._hub.invited()
            wanted = min(self._settings.start_with or len(invited), len(invited))
            return sum(self._hub.lines[name].is_ready for name in invited) >= max(wanted, 1)

        self._hub.wait(are_there, self._heed_stop)

    def invited(self) -> list[int]:
        """The sites that have not been revoked."""
        invited = set(self._hub.invited())
        return [client for client, name in enumerate(self.names) if name in invited]

    def _heed_stop(self) -> None:
        if self._stop.signal:
            raise Interrupted("Stopped. Every finished round is stored.", self._stop.signal)

    def ask(
        self, asked: Mapping[int, bytes], read: Callable[[int, State], Answer]
    ) -> tuple[dict[int, Answer], dict[int, str]]:
        """What `read` makes of each answer that comes in time, and why each site that answered gave none."""
        answers: dict[int, Answer] = {}
        while True:
            posted = {self.names[client]: data for client, data in asked.items() if client not in answers}
            seconds, least = self._settings.deadline, min(self._least, len(posted))
            got = self._hub.ask(posted, seconds, len(posted) if self._waits else least, self._heed_stop)
            failures = {}
            for client in (client for client in asked if self.names[client] in got):
                try:
                    answers[client] = read(client, _opened(got[self.names[client]]))
                except MalformedMessage as error:
                    failures[client] = str(error)
            if not (failures and self._needs_all) or set(failures.values()) == {CANNOT_FOLLOW}:
                return answers, failures
            self.say_why(failures, "holds the round up, since ε needs every site")
            time.sleep(RETRY_SECONDS)
            self._heed_stop()

    def say_why(self, failures: Mapping[int, str], outcome: str = "is dropped from this round") -> None:
        """Log the reason for each answer that is not used."""
        for client, reason in failures.items():
            log.warning(f"{self.names[client]} {outcome}: {messages.printable(reason)}.")

    def talk(self, stage: str, round_index: int, topic: str, parts: Mapping[int, State]) -> dict[int, State]:
        """The sound answers to a question of the secure sum."""
        request = requests.Talk(trial=self._trial, round=round_index, stage=stage, topic=topic)

        def read(client: int, answer: State) -> State:
            own = unnest("parts", answer)
            if len(own) != len(answer):
                raise MalformedMessage("it is no answer to the secure sum")
            self.disclosure.check_answer(topic, parts[client], own, len(self.names))
            return own

        asked = {client: requests.packed(request, question) for client, question in parts.items()}
        answers, failures = self.ask(asked, read)
        self.say_why(failures)
        return dict(sorted(answers.items()))

    def new_bytes(self) -> np.ndarray:
        """The bytes from each site, and in a second row to it, that have crossed since the last call."""
        lines = self._hub.lines.values()
        crossed = np.array([[line.received_bytes for line in lines], [line.sent_bytes for line in lines]])
        new, self._booked = crossed - self._booked, crossed
        return new

    def finish(self, setup: Setup, weights: Vector) -> None:
        request = requests.Finish(trial=setup.trial, round=setup.spec.timetable.rounds)
        farewell = dict.fromkeys(self._hub.invited(), requests.packed(request, {"weights": weights}))
        # On a slow line the model takes long, but a site that is away gets only a short wait.
        away = [name for name in farewell if not self._hub.lines[name].is_ready]
        deadline = self._settings.deadline
        self._hub.reset_timeouts()
        self._hub.ask({name: farewell[name] for name in farewell.keys() - away}, deadline, 0, self._heed_stop)
        self._hub.ask(
            {name: farewell[name] for name in away}, min(deadline, FAREWELL_SECONDS), 0, self._heed_stop
        )

    def close(self) -> None:
        self._hub.close()


CANNOT_FOLLOW = "it has lost the state that its downlink builds on"


def _opened(data: bytes) -> State:
    answer = messages.unpacked(data)
    if "cannot" in answer:
        is_lost = np.array_equal(answer["cannot"], requests.Cannot.FOLLOW)
        raise MalformedMessage(CANNOT_FOLLOW if is_lost else "it declines")
    return answer


def _welcomes(setup: Setup, names: Sequence[str]) -> dict[str, bytes]:
    """What each site is told of the run: nothing of the server's files, its secret or the other sites."""
    config = setup.plan.config
    federation = replace(config.federation, folder=None, listen=None, names=())  # type: ignore[call-arg]
    told = replace(config, federation=federation, data=Digits(), init_from=None)
    common = {
        "version": fedsnn.__version__,
        "description": replace(setup.description, config=told, secret=None).to_plain(),
        "identity": setup.description.identity,
        "data": data_of(setup) | {"fingerprint": None, "validation_fingerprint": None},
    }
    return {name: messages.as_text(common | {"index": index}).tobytes() for index, name in enumerate(names)}
