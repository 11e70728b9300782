"""A federation of learners that do not learn, whose weights the tests move by hand."""

import numpy as np

import fedsnn
from fedsnn import Layout
from fedsnn.federation.agreement import Agreement
from fedsnn.federation.client import Cohort
from fedsnn.federation.selection import Selector
from fedsnn.federation.server import Server

SCALARS = Layout({"weights": [0, 0]})


class Still(fedsnn.Learner):
    def __init__(self, weights):
        self.weights, self.scores = weights.copy(), None

    def advance(self, learning_rates):
        self.weights += np.float32(learning_rates.sum())  # the gradient of the loss is −1

    def parameters(self):
        return self.weights

    def set_parameters(self, parameters):
        self.weights = parameters

    def take_group_scores(self):
        return np.array(self.scores, float)

    def state(self):
        return {"weights": self.weights}

    def restore(self, state):
        self.weights = state["weights"]


def random_layout(generator):
    rows, groups, columns = generator.integers(1, [30, 10, 30])
    exists = generator.random((rows, 1, columns)) < generator.choice([0.5, 0.97, 1])
    exists[0, 0, 0] = True
    synaptic = np.where(exists, np.arange(groups)[:, None], Layout.ABSENT)
    tensors = {"synaptic": synaptic, "bias": np.full(generator.integers(4), Layout.WHOLE)}
    return Layout(tensors if generator.random() < 0.7 else dict(reversed(tensors.items())))


def random_vector(layout, generator):
    return layout.flatten(layout.views(generator.normal(size=layout.size)))


class Bench:
    def __init__(self, layout=SCALARS, examples=(1, 1), start=None, **terms):
        defaults = {
            "uplink": fedsnn.BasisUplink(),
            "strategy": fedsnn.FedAvg(),
            "channel": fedsnn.Channel(),
            "participation": fedsnn.Participation(),
        } | dict.fromkeys(["uplink_entries", "downlink_entries", "downlink_bits"])
        seeds = fedsnn.Seeds((0,))
        self.terms = Agreement(
            clients=len(examples), selector=Selector(layout), seeds=seeds, **defaults | terms
        )
        start = np.zeros(layout.size, np.float32) if start is None else np.array(start, np.float32)
        self.server, self.cohort = Server(start, self.terms), Cohort(start, self.terms)
        for client, count in enumerate(examples):
            self.cohort.enrol(client, Still(start), count)
        self.learners = [client.learner for client in self.cohort.clients.values()]

    @property
    def own(self):
        return [learner.weights.tolist() for learner in self.learners]

    def round(self, *moves):
        """Move each client's weights, hold a round, and return the global weights."""
        server = self.server
        server.open_round(1)
        for before_training in (True, False):
            if delivery := server.catch_up(before_training=before_training):
                self.cohort.catch_up(delivery[0], np.flatnonzero(delivery[1]))
            for client in np.flatnonzero(server.present & before_training):
                self.learners[client].weights += np.array(moves[client], np.float32)
        senders, self.uplinks = server.senders, {}
        for client in np.flatnonzero(senders):
            self.uplinks[client] = self.cohort.clients[client].send(server.rounds)
            if server.arrivals("uplink")[client]:
                server.inbox.add(client, server.read(self.uplinks[client]))
        self.downlink, reached = server.close_round(senders)
        self.cohort.deliver(self.downlink, np.flatnonzero(reached))
        return server.weights.tolist()
