# @package _global_
# For model=lif: what experiments/rules/tune.py chose for e-prop on validation splits.
# With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: sgd
  momentum: 0.0
  lr: 4.0
  readout_lr_ratio: 0.125
  alpha: 0.01
  target_rate: 0.3
model:
  decay: 0.5
  reset: subtract
  init_gain: 1.0
