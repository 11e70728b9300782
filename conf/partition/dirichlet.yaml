# Each class is shared out in random proportions.
_target_: fedsnn.DirichletPartition
alpha: 0.5 # the concentration: near 0 gives a class to one client, and 100 is nearly iid
