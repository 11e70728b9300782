# Each client adds its own noise to its clipped update. See docs/explanation/privacy.md.
_target_: fedsnn.LocalPrivacy
epsilon: null # the ε of the whole run, from which the noise is worked out; null is 8
noise: null # in place of epsilon: the standard deviation of the noise, over clip
delta: 1e-5 # it must be below 1 / clients
clip: 1.0 # the largest norm of an update
accountant: pld # privacy loss distributions, which are tight; or rdp, to compare with papers that use it
randomness: system # a new secret for each trial; seed repeats, and its ε is only simulated
public_outline: false # true takes the encoding, the number of examples and the held-out data for public
density: null # spikes per input per step, which scales the initial weights; null takes a typical value
mean_square: null # with density: that of the inputs that are not zero; null is 1, as for spikes
turns: null # the most rounds that a client takes part in; with epsilon, null is what 99% of the clients stay within
