# @package _global_
# Chosen on the validation split with experiments/tune_flsnn.py.
examples: 2400
rule:
  lr: 4e-3
