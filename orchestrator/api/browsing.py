"""Paging through a store, and exporting from it."""

from orchestrator.api.reading import Reading


class Browsing(Reading):
    """`tasks` and `export`."""
