# @package _global_
defaults:
  - fashion_mnist_eprop_and_bptt
