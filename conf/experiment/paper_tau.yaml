# @package _global_
# The FL-SNN paper's first experiment: two clients with one digit each, as their rounds grow rarer.
# -m sweeps tau. It also takes data=digits and data=nmnist.
defaults:
  - override /data: mnist_dvs
  - override /uplink: paper
  - _self_

tau: 8
examples: 400
data:
  classes: ["1", "7"]
strategy:
  weighted: false # the plain mean, as in the authors' code
model:
  hidden: 0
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
      tau: 8,64,400,inf
