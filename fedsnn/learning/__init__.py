"""Learning rules, and the engines that run them."""
