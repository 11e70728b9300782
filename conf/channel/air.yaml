# Analogue uplinks that add up over the air, with Gaussian noise. The downlink is ideal.
_target_: fedsnn.OverTheAir
snr_db: 10.0 # the power of the sum over that of the noise; inf for no noise
