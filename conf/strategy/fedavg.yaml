# The mean of the clients' differences.
_target_: fedsnn.FedAvg
weighted: false # weight each client by the size of its shard
