# @package _global_
defaults:
  - nmnist_eprop_and_bptt
