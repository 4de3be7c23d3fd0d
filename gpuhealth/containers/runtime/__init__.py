"""Starts, keeps and saves containers, with only the user's privileges. `api` serves the command line."""
