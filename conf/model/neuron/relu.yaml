# Rectified linear units, which make a stack's non-spiking twin. See docs/reference/networks.md.
_target_: fedsnn.ReLUNeuron
threshold: 1.0 # only the unit of the initial weights
