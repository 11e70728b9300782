# Every message arrives as it was sent.
_target_: fedsnn.Channel
