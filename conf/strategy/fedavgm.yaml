# FedAvg with momentum on the server.
_target_: fedsnn.FedAvgM
weighted: false # weight each client by the size of its shard
momentum: 0.9 # the decay of the server's velocity
lr: 1.0 # the server's learning rate
