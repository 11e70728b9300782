"""The named data sets, one module each."""
