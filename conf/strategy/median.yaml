# The median of each coordinate. Needs dense messages.
_target_: fedsnn.Median
