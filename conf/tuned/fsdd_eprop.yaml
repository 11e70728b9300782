# @package _global_
examples: 9600
rule:
  batch: 8
