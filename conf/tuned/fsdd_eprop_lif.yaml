# @package _global_
defaults:
  - fsdd_eprop_and_bptt
