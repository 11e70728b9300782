# @package _global_
# For model=lif, where both rules have the same gradient. Chosen on the validation split with
# experiments/rules/tune.py. With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.008
  readout_lr_ratio: 10
  alpha: 0.1
model:
  decay: 0.8
  init_gain: 1.0
