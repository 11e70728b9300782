"""The FL-SNN rule of Skatchkovsky, Jang and Simeone. `torch_engine.py` reads like its equations."""

from fedsnn.learning.flsnn.rule import FLSNN

__all__ = ["FLSNN"]
