# Clients that go away and return.
defaults:
  - full
  - _self_

dropout: 0.1 # the chance, each round, that a client goes away
