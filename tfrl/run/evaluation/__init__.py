"""The parts of `tfrl eval`. Only `local` needs JAX."""
