# Each client has its own classes.
_target_: fedsnn.LabelPartition
eta: 1 # the share of a client's examples that come from its own classes
classes: null # a list of classes for each client, such as [[1], [7]]; null cuts the sorted classes into blocks
