"""An OpenAI-compatible chat server, which can train on the episodes of a harness."""
