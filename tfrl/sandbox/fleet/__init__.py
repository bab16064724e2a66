"""Sandboxes on the nodes of a Ray cluster. Each node serves them with an ordinary backend."""

import os

# Ray reads it on import. A request that comes after the connection has ended would otherwise start a new Ray.
os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
