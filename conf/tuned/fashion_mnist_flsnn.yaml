# @package _global_
# Chosen on the validation split with experiments/tune_flsnn.py.
examples: 10000
rule:
  lr: 1e-2
