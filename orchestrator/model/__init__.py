"""Frozen records that pass between stages. No I/O."""
