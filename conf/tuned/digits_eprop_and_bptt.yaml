# @package _global_
# For model=lif: what experiments/rules/tune.py chose for e-prop on validation splits.
# With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.01
  readout_lr_ratio: 62
  alpha: 0.01
  target_rate: 0.1
model:
  decay: 0.8
  reset: subtract
  init_gain: 1.0
