# @package _global_
# For model=lif, where both rules have the same gradient. Chosen on the validation split with
# experiments/rules/tune.py. With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.013
  readout_lr_ratio: 47.7
  alpha: 0.01
model:
  decay: 0.8
  init_gain: 3.0
