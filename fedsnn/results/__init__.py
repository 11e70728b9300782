"""The folder of a run or a sweep: writing it, loading it and drawing it."""
