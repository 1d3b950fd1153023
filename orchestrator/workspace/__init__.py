"""Temporary folders in which workers and checks run, with their git, processes and sandbox."""
