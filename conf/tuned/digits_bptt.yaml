# @package _global_
examples: 5120
