# One client for each owner, such as a speaker. Set clients to their number.
_target_: fedsnn.NaturalPartition
