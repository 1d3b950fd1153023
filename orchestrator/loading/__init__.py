"""Turns users' files and Python values into records, and reports every problem with its file and line."""
