"""Code that runs only in a sandbox, on a project's own Python. It imports nothing of tfrl."""
