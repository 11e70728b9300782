# @package _global_
# The FL-SNN paper's second experiment: at a fixed rate, small and frequent messages or large and rare ones.
# -m sweeps rate and budget. It also takes data=digits and data=nmnist.
defaults:
  - override /data: mnist_dvs
  - override /uplink: paper
  - _self_

rate: 1/4
budget: 2
examples: 400
data:
  classes: ["1", "7"]
strategy:
  weighted: false # the plain mean, as in the authors' code
model:
  hidden: 16
  from_outputs: true
rule:
  lr: 0.05
  schedule: constant
  kappa: 0.2
  alpha: 1.0
  target_rate: 0.3
  target_every: 5
  decoding: count

hydra:
  sweeper:
    params:
      rate: 1/8,1/4
      budget: 1,2,4,8
