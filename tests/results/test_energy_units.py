"""Energies in a table, which are often a few microjoules or less."""

import pandas as pd
import pytest

import fedsnn


def trials(joules):
    columns = {"name": ["spiking", "twin"], "trial": 0, "status": "finished", "accuracy": [0.9, 0.8]}
    return pd.DataFrame(columns | {"inference_joules": [joules, 10 * joules]})


@pytest.mark.parametrize(
    ("joules", "unit", "text"),
    [(2.5, "J", "2.50"), (1.35e-6, r"$\mu$J", "1.35"), (4.2e-10, "pJ", "420")],
)
def test_an_energy_is_shown_in_a_unit_that_suits_it(joules, unit, text):
    table = fedsnn.table(trials(joules), value="inference_joules", format="latex", best="none")
    assert f"Energy of an inference ({unit})" in table
    assert f"spiking & {text} &" in table


def test_values_may_be_listed_as_on_the_command_line():
    values = ["accuracy", "inference_joules"]
    assert fedsnn.table(trials(1e-6), value=",".join(values)) == fedsnn.table(trials(1e-6), value=values)
