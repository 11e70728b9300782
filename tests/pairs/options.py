"""The options of a run, and which of them do not go together."""

import itertools
from collections import defaultdict

import yaml

import fedsnn
from fedsnn.settings import from_plain, to_plain

BASE = "clients=6 examples=16 test_interval=70 test_examples=4 workers=0 uplink=BasisUplink strategy=FedAvg"
MINIBATCH = "rule.batch=2 tau=2"
TWO_LAYERS = 'model=Stack model.layers=[{"size":5},{"size":4}]'
DEEP_LAYERS = '[{"size":5,"bits":4},{"size":5,"norm":"batch","skip":1},{"size":4,"delays":2}]'
NOISE = "privacy.noise=0.01 privacy.clip=0.5 privacy.randomness=seed privacy.public_outline=true"
# Options of one group exclude each other. `group=Class` chooses a component by its public name.
GROUPS = {
    "rule": {
        "flsnn": "model=GLM model.hidden=2 model.bases=4",
        "eprop": f"rule=EProp {MINIBATCH} model=LIF model.hidden=4",
        "ottt": f"rule=OTTT {MINIBATCH} {TWO_LAYERS}",
        "bptt": f"rule=BPTT {MINIBATCH} {TWO_LAYERS} model.neuron=AdLIFNeuron",
        "buffers": f"rule=BPTT {MINIBATCH} model=TorchModule model.factory=tests.pairs.options.own_module",
        "deep": f"rule=BPTT {MINIBATCH} model=Stack model.layers={DEEP_LAYERS}",
    },
    "engine": {"torch": "engine=torch"},
    "length": {
        "rounds": "examples=null rounds=5 test_interval=null test_rounds=2",
        "epochs": "tau=null local_epochs=0.1",
    },
    "stream": {"stream": "stream=true deltas=5"},
    "optimiser": {"clipped": "rule.clip_norm=0.5 rule.weight_decay=0.01 rule.schedule=cosine"},
    "kinds": {"kinds": 'client_kinds=[{},{"steps":5}]'},
    "memory": {"stateless": "stateless=true"},
    "partition": {
        "unequal": "partition=UnequalPartition partition.sigma=0.5",
        "natural": "partition=NaturalPartition clients=3",
    },
    "held out": {"local_test": "local_test=0.2", "plateau": "monitor.plateau=1"},
    "augment": {"augment": "augment.shift_time=1 augment.drop=0.1"},
    "objective": {"calibrated": "objective=Calibrated"},
    "federation": {
        "fedbuff": "federation=FedBuff federation.buffer=2",
        "gossip": "federation=Gossip",
        "split": "federation=Split",
        "vertical": "federation=Vertical clients=2",
    },
    "uplink": {
        "basis": "rate=0.25",
        "paper": "rate=0.25 uplink=PaperUplink",
        "topk": "rate=0.05 uplink=TopKUplink",
        "random": "rate=0.05 uplink=RandomUplink",
        "public": "rate=0.05 uplink=PublicUplink",
    },
    "rounding": {"bits": "uplink.bits=4", "step": "uplink.step=2"},
    "downlink": {
        "downlink_rate": "downlink.rate=0.02",
        "downlink_bits": "downlink.bits=6",
        "downlink_step": "downlink.step=1",
    },
    "strategy": {
        "weighted": "strategy.weighted=true",
        "fedavgm": "strategy=FedAvgM",
        "fedadam": "strategy=FedAdam",
        "fedyogi": "strategy=FedYogi",
        "fedprox": "strategy=FedProx strategy.mu=0.1",
        "scaffold": "strategy=Scaffold",
        "fednova": "strategy=FedNova",
        "median": "strategy=Median",
        "trimmed_mean": "strategy=TrimmedMean strategy.trim=0.34",
        "krum": "strategy=Krum",
        "centred_clipping": "strategy=CentredClipping",
        "fedper": "strategy=FedPer",
        "ditto": "strategy=Ditto",
        "heterofl": "strategy=HeteroFL",
        "separate": "strategy=Separate",
        "feddyn": "strategy=FedDyn",
        "moon": "strategy=MOON",
        "fedbn": "strategy=FedBN",
        "fedproto": "strategy=FedProto",
    },
    "server step": {"server_adam": "server_step=FedAdam"},
    "cohort": {
        "count": "participation.count=2",
        "poisson": "participation.fraction=0.5 participation.sampling=poisson",
        "firing_rate": "participation=ByFiringRate participation.fraction=0.7",
    },
    "unreliable": {
        "dropout": "participation.dropout=0.3",
        "stragglers": "participation.stragglers=0.5",
        "noisy": "participation.faulty=1 participation.noise=0.1",
        "flip_labels": "participation.faulty=1 participation.attack=flip_labels",
        "flip_update": "participation.faulty=1 participation.attack=flip_update",
        "backdoor": "participation.faulty=1 participation.attack=backdoor",
        "minmax": "participation.faulty=1 participation.attack=minmax",
    },
    "channel": {"erasure": "channel=Erasure channel.loss=0.3", "air": "channel=OverTheAir"},
    "clock": {"clock": "clock.spread=10", "deadline": "clock.spread=10 clock.deadline=0.008"},
    "privacy": {
        "central": f"privacy=CentralPrivacy {NOISE} privacy.adaptive=true",
        "local": f"privacy=LocalPrivacy {NOISE}",
    },
    "secure": {"secure_sum": "secure_sum=true"},
    "guard": {"drop": "guard.on_fault=drop"},
}
OPTIONS = {name: keys for group in GROUPS.values() for name, keys in group.items()}
PAIRS = [pair for two in itertools.combinations(GROUPS.values(), 2) for pair in itertools.product(*two)]

SPARSE = "basis paper topk random public"
ROBUST = "median trimmed_mean krum centred_clipping"
STEPPING = f"server_adam fedavgm fedadam fedyogi scaffold fednova {ROBUST}"
PERSONAL = "fedper ditto"
COHORTS = "count poisson firing_rate dropout erasure air deadline"
HIDDEN = "central local secure_sum"
DOWNLINKS = "downlink_rate downlink_bits downlink_step"
CUT = "split vertical"
REMEMBERING = "feddyn moon fedbn fedproto"
CHANGING_ATTACKS = "noisy flip_update minmax"
# Each option on the left is refused together with each in the middle, with a message that has these words.
REFUSED = [
    ("flsnn", "calibrated", "takes no objective"),
    ("flsnn", "fedper", "has no readout"),
    ("flsnn buffers", "heterofl", "cannot be narrowed"),
    ("buffers", HIDDEN, "has buffers"),
    ("paper", "eprop ottt bptt buffers", "needs the gradients of each basis"),
    ("paper", "calibrated", "takes no objective"),
    ("paper", f"{DOWNLINKS} {STEPPING} {PERSONAL} heterofl local fedbuff", "it sends the weights themselves"),
    ("paper", "air central secure_sum", "uplink=paper needs each client's message"),
    ("paper", "step", "this uplink sends weights"),
    ("stateless", f"gossip downlink_rate scaffold {PERSONAL}", "its clients keep nothing"),
    ("fedbuff", f"downlink_rate {PERSONAL} {COHORTS} {HIDDEN}", "start and finish at their own times"),
    ("gossip", f"paper {PERSONAL} {COHORTS} {HIDDEN}", "talk only to their neighbours"),
    ("gossip", f"{DOWNLINKS} weighted fedprox {STEPPING} heterofl drop", "talk only to their neighbours"),
    ("separate", f"stateless fedbuff gossip {SPARSE} bits step {DOWNLINKS} {COHORTS} {HIDDEN}", "no rounds"),
    ("separate", "stragglers noisy flip_labels flip_update backdoor minmax server_adam", "no rounds"),
    (SPARSE, ROBUST, "its messages are sparse"),
    ("downlink_rate central secure_sum", "heterofl", "networks of different widths|each client's message"),
    ("scaffold", "erasure deadline", "needs every message to arrive"),
    ("air", f"scaffold fednova {ROBUST} heterofl firing_rate", "delivers only their sum"),
    ("air", "bits step secure_sum", "it is analogue"),
    ("air", "central", "it disturbs their sum"),
    (HIDDEN, "weighted", "needs the shards' sizes"),
    ("central secure_sum", f"scaffold fednova firing_rate {ROBUST}", "needs each client's message"),
    ("local", "scaffold fednova", "to read more than a client's difference"),
    ("local", "firing_rate", "drawn whatever their data"),
    ("central local", "plateau", "held-out training data"),
    ("central local", "fedper", "mean of the personal tensors"),
    ("central local", "drop", "changes later rounds"),
    ("central", "count", "draws a fixed number"),
    ("central", "step", "whose length tells nothing"),
    ("local", "basis topk", "chooses them by the data"),
    ("local", "deadline", "whose arrival tells nothing"),
    ("secure_sum", "basis topk random", "send the same positions"),
    ("secure_sum", "bits step", "grid of its own"),
    ("median trimmed_mean", "count fedbuff", "plain mean"),
    ("minmax", SPARSE, "its messages are sparse|each client's message"),
    ("minmax", "air central secure_sum", "needs each client's message"),
    ("minmax", "heterofl", "networks of different widths"),
    ("minmax", "fedbuff gossip", "own times|their neighbours"),
    ("krum", "count poisson firing_rate natural fedbuff", "needs at least 5 clients"),
    ("deep", "paper", "needs the gradients of each basis"),
    ("deep", HIDDEN, "has buffers"),
    ("stream", "buffers deep augment", "stream=true"),
    ("clipped", "flsnn paper", "is not a key"),
    ("clipped", CUT, "the whole gradient in one place|Only a stack"),
    ("kinds", "flsnn buffers", "needs a stack of layers"),
    (
        "kinds",
        f"downlink_rate scaffold {ROBUST} {PERSONAL} heterofl minmax {CUT}",
        "different kinds|each batch",
    ),
    ("kinds", f"paper gossip separate air central secure_sum {REMEMBERING}", "client_kinds"),
    (CUT, "flsnn buffers", "Only a stack of layers can be cut"),
    (CUT, "torch", "runs on the compiled engine"),
    (CUT, f"{SPARSE} bits step {DOWNLINKS} {CHANGING_ATTACKS} {HIDDEN}", "federation (Split|Vertical)"),
    (CUT, f"scaffold {PERSONAL} heterofl separate {REMEMBERING}", "federation (Split|Vertical)"),
    (CUT, "firing_rate erasure air deadline", "federation (Split|Vertical)"),
    ("vertical", "deep", "must be dense"),
    ("vertical", f"stateless local_test weighted fedprox {STEPPING} {COHORTS}", "federation Vertical"),
    ("vertical", "stragglers flip_labels backdoor drop", "federation Vertical"),
    (REMEMBERING, "stateless gossip central local", "FedDyn|MOON|FedBN|FedProto"),
    ("feddyn", f"fedbuff {SPARSE} erasure air deadline secure_sum", "FedDyn"),
    ("moon fedproto", "flsnn calibrated paper secure_sum", "MOON|FedProto"),
    ("moon", "stream", "start from rest"),
    ("fedbn", "flsnn eprop ottt bptt stream secure_sum", "needs a model with batch normalisation"),
    ("fedbn", "fedbuff paper", "FedBN"),
    ("fedproto", f"fedbuff {SPARSE} bits step {DOWNLINKS} server_adam air", "FedProto"),
    ("fedproto", f"backdoor {CHANGING_ATTACKS}", "no global model"),
]
REFUSED_TRIPLES = {
    **dict.fromkeys(("central secure_sum erasure", "central secure_sum deadline"), "switch the whole sum"),
    **dict.fromkeys(("central stragglers epochs", "local stragglers epochs"), "the largest shard"),
    **{
        f"natural {cohort} {strategy}": "plain mean"
        for cohort in ("poisson", "firing_rate")
        for strategy in ("median", "trimmed_mean")
    },
}
REASONS = defaultdict(list)
for ones, others, reason in REFUSED:
    for pair in itertools.product(ones.split(), others.split()):
        REASONS[frozenset(pair)].append(reason)


def own_module(task):
    from torch import nn

    hidden = nn.BatchNorm1d(task.steps), nn.Linear(task.inputs, 4), fedsnn.nn.Neurons(fedsnn.LIFNeuron(), 4)
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(4 * task.steps, task.classes))


def config_of(data, names):
    plain = {"data": to_plain(data)}
    for item in " ".join([BASE, *(OPTIONS[name] for name in OPTIONS if name in names)]).split():
        key, _, value = item.partition("=")
        if value in fedsnn.__all__:
            key, value = f"{key}._target_", f"fedsnn.{value}"
        *groups, leaf = key.split(".")
        holder = plain
        for group in groups:
            holder = holder.setdefault(group, {})
        holder[leaf] = yaml.safe_load(value)
    return from_plain(plain, fedsnn.Config)


def reasons(names):
    """Those for which a run with these options may be refused."""
    found = [why for pair in itertools.combinations(names, 2) for why in REASONS.get(frozenset(pair), ())]
    return found + [why for triple, why in REFUSED_TRIPLES.items() if set(triple.split()) <= set(names)]


def is_allowed(names):
    return not reasons(names)


def with_a_rule(names):
    """The first rule that takes each of these, unless they have one."""
    if set(names) & GROUPS["rule"].keys():
        return list(names)
    fitting = (rule for rule in GROUPS["rule"] if all(is_allowed([rule, name]) for name in names))
    return [next(fitting, "flsnn"), *names]
