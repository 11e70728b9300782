# @package _global_
# A trusted server adds noise to each round's sum of clipped updates. See docs/explanation/privacy.md.
privacy:
  _target_: fedsnn.CentralPrivacy
  epsilon: null # the ε of the whole run, from which the noise is worked out; null is 8
  noise: null # in place of epsilon: the standard deviation of the noise, over clip
  delta: 1e-5 # it must be below 1 / clients
  clip: 1.0 # the largest norm of an update
  accountant: pld # privacy loss distributions, which are tight; or rdp, to compare with papers that use it
  randomness: system # a new secret for each trial; seed repeats, and its ε is only simulated
  public_outline: false # true takes the encoding, the number of examples and the held-out data for public
  density: null # spikes per input per step, which scales the initial weights; null takes a typical value
  mean_square: null # with density: that of the inputs that are not zero; null is 1, as for spikes
  adaptive: false # true: clip is only the first norm, and then follows a quantile of the updates' norms
  quantile: 0.5 # the share of the updates that should lie within the norm
  clip_lr: 0.2 # the norm's logarithm moves by this, times the miss in that share
  count_share: 0.05 # the share of each round's privacy that goes on counting them

participation:
  sampling: poisson
