# @package _global_
# For model=lif, where both rules have the same gradient. Chosen on the validation split with
# experiments/rules/tune.py. With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: sgd
  momentum: 0.0
  lr: 10.0
  readout_lr_ratio: 0.05
  alpha: 0.01
model:
  decay: 0.5
  init_gain: 1.0
