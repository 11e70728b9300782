# Separate training: no rounds, and the accuracy is the mean of the clients' own.
_target_: fedsnn.Separate
