# Clients that send noise.
defaults:
  - full
  - _self_

faulty: 1 # how many clients send noise in place of their difference
