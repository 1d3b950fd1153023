"""Asking a model to score work against a rubric, and reading its reply."""
