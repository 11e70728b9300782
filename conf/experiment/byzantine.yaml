# @package _global_
# The study of Byzantine clients in manh-vnguyen/fl-snn-base-lib, without an attack. Each client sends the
# gradient of one batch, and the server steps by SGD with momentum. See docs/measurements/attacks.md.
defaults:
  - override /data: mnist
  - override /partition: iid
  - override /rule: bptt
  - override /model: byzantine
  - override /strategy: fedavgm
  - _self_

clients: 20
rounds: 2000
tau: 1
client_losses: false
participation:
  faulty: 8
  attack: absent # or flip_labels, flip_update or minmax
data:
  coding: poisson
  standardise: true
  steps: 15
rule:
  optimizer: sgd
  momentum: 0
  batch: 32
  schedule: constant
  # Their triangle is 1 high and ours 1 / threshold, so the hidden layer takes 1.5 times their rate of 0.15.
  lr: 0.225
  readout_lr_ratio: 2/3
  surrogate_width: 1/3
  weight_decay: 1e-4
  alpha: 0
strategy:
  weighted: false
  momentum: 0.95
  lr: 1
