# Each message is lost independently.
_target_: fedsnn.Erasure
loss: 0.1 # the chance that a message is lost
downlink_loss: null # that chance for the server's messages; null is the same as loss
