# The largest single differences. Works with budgets below one value per synapse.
_target_: fedsnn.TopKUplink
bits: null # 1 to 16 bits for each value, with unbiased rounding; null is float32
keep_rounding_error: null # whether that error joins the residual; null is yes from 2 bits
