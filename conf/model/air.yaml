# The network of experiment=air. Weak initial weights keep it from saturating on the days of heavy smog.
defaults:
  - adlif
  - _self_

layers:
  - { size: 128 }
readout_decay: 0.5
init_gain: 0.3
neuron:
  decay: [0.0, 0.8]
  adaptation_decay: [0.7, 0.98]
  coupling: [0.0, 2.0]
  adaptation: [0.0, 2.0]
