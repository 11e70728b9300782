# @package _global_
# MIT-BIH Arrhythmia: each of 22 patients is a client, and 22 other records are the test set.
# The settings were chosen by cross-validation on the training patients; see docs/measurements/benchmarks.md.
defaults:
  - override /data: mitbih
  - override /partition: natural
  - override /rule: eprop
  - override /model: heartbeats
  - override /strategy: fedadam
  - _self_

data:
  encoding: slopes
metric: f1_V
objective:
  class_weights: [1, 2, 0.4] # of N, S and V. More weight on V gives false alarms on new patients.
stream: true
deltas: 120
rounds: 1000
participation:
  count: 6
# Many patients have only normal beats, so each sends one plain gradient, and Adam runs on the server.
tau: 1
rule:
  batch: 6
  optimizer: sgd
  momentum: 0
  lr: 1
  readout_lr_ratio: 1
  surrogate_width: 1.0
  alpha: 0
strategy:
  lr: 0.015
  beta1: 0.9
  beta2: 0.998
  epsilon: 1e-5
