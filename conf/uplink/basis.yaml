# The differences of the bases that differ most. What is not sent is kept for later rounds.
_target_: fedsnn.BasisUplink
bits: null # 1 to 16 bits for each value, with unbiased rounding; null is float32
keep_rounding_error: null # whether that error joins the residual; null is yes from 2 bits
