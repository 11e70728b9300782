# The mean of each coordinate without its extremes. Needs dense messages.
_target_: fedsnn.TrimmedMean
trim: 0.2 # the share of the clients cut from each end
