"""Blast radius: the files that depend on what a change alters or removes."""
