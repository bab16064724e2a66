"""The small program that starts a command or a call, holds it to its limits, and kills what it leaves.

It is a process of its own because the trainer is too large and too threaded to fork, and because something must
outlive a killed trainer to clean up. It starts once for every command, so its modules import only one another and
the cheapest parts of the standard library: not `typing`, `enum`, `contextlib` or `collections`.
"""
