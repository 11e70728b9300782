# Dynamic regularisation brings the clients' minima together. Clients must keep state, and send whole updates.
_target_: fedsnn.FedDyn
alpha: 0.1 # the strength of the pull to the global weights; under rule=flsnn, try 0.5 / (rule.lr × tau)
