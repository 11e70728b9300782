# @package _global_
defaults:
  - digits_eprop_and_bptt
