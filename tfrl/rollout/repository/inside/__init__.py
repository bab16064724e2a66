"""Code that runs inside a sandbox, on the project's own Python."""
