# A fraction of the clients in each round.
defaults:
  - full
  - _self_

fraction: 0.5 # the share of the clients that is drawn for each round
