"""Sandboxes on the nodes of a Ray cluster. Each node serves them with an ordinary backend."""
