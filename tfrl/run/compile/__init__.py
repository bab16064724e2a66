"""`tfrl compile`: whether a recipe fits some hardware, found without weights and without that hardware."""
