# @package _global_
examples: 48000
