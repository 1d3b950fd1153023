"""Decides whether work passes: rules, checks, the judge and the verdict."""
