"""The benchmark `commands`, and what other rules, neurons and weights do on its task.

python -m experiments.studies commands commands_variants data.source=PATH
"""

import pandas as pd

from experiments.studies.bench import Bench, study
from experiments.studies.deep import CENTRALISED

# Twelve passes of the smaller network, on the validation speakers.
SHORT = "experiment=commands_dense participation.count=1 rounds=216 local_epochs=1 rule.lr=0.012"
DENSE = "uplink.step=null uplink.keep_rounding_error=null downlink.step=null"
RESONATORS = "model=adlif model/neuron=resonator model.neuron.decay=[0.5,0.9] model.neuron.frequency=[0,0.2]"


@study("arabic_commands")
def commands(bench: Bench) -> pd.DataFrame:
    """What are online learning and federation worth on spoken commands, by speaker?"""
    methods = {
        "online": "",
        "bptt": "rule=bptt",
        "centralised": f"{CENTRALISED} local_epochs=13/450 {DENSE}",
    }
    return bench.methods(methods, "experiment=commands num_ite=3")


def layers(keys: str = "") -> str:
    layer = f"{{size:128,dropout:0.1{keys}}}"
    return f"model.layers=[{layer},{layer}]"


@study("arabic_commands")
def commands_variants(bench: Bench) -> pd.DataFrame:
    """What do signals through the layers, resonators, 4-bit weights and delays do there?"""
    methods = {
        "eprop": "",
        "backprop": "rule.feedback=backprop",
        "resonators": f"{RESONATORS} {layers()}",
        "4 bits": layers(",bits:4"),
        "bptt": "rule=bptt",
        "delays": f"rule=bptt {layers(',delays:10')}",
    }
    return bench.methods(methods, f"{SHORT} split=validation num_ite=1")
