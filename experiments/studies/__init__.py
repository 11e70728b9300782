"""The studies of `docs/studies.md`. `python -m experiments.studies --help` lists them."""
