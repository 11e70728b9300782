# @package _global_
# For model=lif: what experiments/rules/tune.py chose for e-prop on validation splits.
# With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.005
  readout_lr_ratio: 124
  alpha: 0.1
  target_rate: 0.1
model:
  decay: 0.8
  reset: subtract
  init_gain: 3.0
  topology: recurrent
