# Clients that make fewer local updates.
defaults:
  - full
  - _self_

stragglers: 0.5 # the chance, each round, that a client is slow
