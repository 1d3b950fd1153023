"""How text, money and counts are shown: alike in a terminal, a page and an export. It is quick to import."""

import re

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spell out the characters that a terminal obeys, that XML forbids, or that hide or reorder text."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def dollars(amount: float, estimated: bool = False) -> str:
    return f"{'~' * estimated}${amount:,.{2 if amount == 0 or amount >= 1 else 4}f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
