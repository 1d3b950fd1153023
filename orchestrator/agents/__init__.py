"""Calling workers and judges."""
