# The network of experiment=heartbeats.
defaults:
  - adlif
  - _self_

layers:
  - { size: 64, recurrent: true, dropout: 0.2 }
  - { size: 64, recurrent: true, dropout: 0.2 }
readout_decay: 0.7
# Strong, slow adaptation makes neurons grow used to a patient's usual beat, so that an unusual one stands out.
neuron:
  decay: [0.4, 0.9]
  adaptation_decay: [0.97, 0.997]
  coupling: [0.0, 5.0]
  adaptation: [20.0, 100.0]
