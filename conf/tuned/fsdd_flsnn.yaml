# @package _global_
# Chosen on the validation split with experiments/tune_flsnn.py.
examples: 4000
rule:
  lr: 3e-3
