"""Networks: bases, topologies and neurons."""
