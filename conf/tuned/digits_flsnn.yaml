# @package _global_
# Chosen on the validation split with experiments/tune_flsnn.py.
examples: 700
rule:
  lr: 3e-4
