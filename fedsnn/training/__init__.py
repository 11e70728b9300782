"""A run from start to end: ranks, trials, evaluation, guards and checkpoints."""
