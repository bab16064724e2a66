"""Reads files of rows, and turns the rows of each known format into tasks."""
