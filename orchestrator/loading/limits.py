"""The limits on input. Past one, loading stops at once and names it."""

MEGABYTE = 1_000_000

MAX_BYTES = 64 * MEGABYTE
"""Of a file that is read whole, of a folder given as files, and of one line of a file that streams."""

MAX_DEPTH = 64
"""Of lists and mappings inside one another."""

MAX_ALIASED = 1_000_000
"""The values that a YAML file may repeat through aliases."""

CHARACTERS_PER_VALUE = 100
"""Towards `MAX_ALIASED`, a long text counts as many values."""

MAX_FILES = 10_000
"""That one folder or glob may stand for."""

MAX_FAULTS = 1_000
"""That are listed; the rest are counted."""

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it"
TOO_LARGE = f"larger than the limit of {MAX_BYTES // MEGABYTE} MB"
