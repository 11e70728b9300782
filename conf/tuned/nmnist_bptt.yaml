# @package _global_
examples: 6400
