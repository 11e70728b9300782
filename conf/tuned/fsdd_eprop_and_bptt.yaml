# @package _global_
# For model=lif, where both rules have the same gradient. Chosen on validation splits, as docs/eprop.md
# describes. With another optimizer, set lr and readout_lr_ratio to null.
rule:
  optimizer: adam
  momentum: 0.9
  lr: 0.005
  readout_lr_ratio: 60
  alpha: 0.01
model:
  decay: 0.8
  reset: subtract
  init_gain: 1.0
