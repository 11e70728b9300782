# @package _global_
# For model=lif: what experiments/rules/tune.py chose for e-prop on validation splits.
# With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.008
  readout_lr_ratio: 10
  alpha: 0.1
  target_rate: 0.1
model:
  decay: 0.5
  reset: subtract
  init_gain: 1.0
