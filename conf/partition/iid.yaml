# Equal shards, each with the class balance of the whole.
_target_: fedsnn.IIDPartition
