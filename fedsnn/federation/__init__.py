"""Rounds: what clients send, what reaches the server, and what it makes of that."""
