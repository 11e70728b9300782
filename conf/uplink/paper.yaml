# The FL-SNN paper's: the weights of the bases with the largest gradients. Unsent bases become 0.
_target_: fedsnn.PaperUplink
bits: null # 1 to 16 bits for each value, with unbiased rounding; null is float32
