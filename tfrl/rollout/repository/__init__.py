"""Tools that fit a large project into a small context."""
