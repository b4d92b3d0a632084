"""Text from the data, as it is written, but for what would act on a terminal or disguise other text."""

import re
import unicodedata

# Controls, invisible formatting (such as right-to-left overrides), lone surrogates and line breaks.
_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"  # part of Persian's spelling, and of emoji
_NOT_IN_XML = "\ufffe\uffff"


def harmless(value: object) -> str:
    """`value` on one line, with those characters spelt out as escapes."""
    text = str(value)
    return text if text.isprintable() else "".join(map(_escaped, text))


def quoted(text: str) -> str:
    """As `repr`, but with no more escapes than `harmless` makes."""
    return re.sub(
        r"\\\\|\\(x.{2}|u.{4}|U.{8})",
        lambda match: _escaped(chr(int(match[1][1:], 16))) if match[1] else match[0],
        repr(text),
    )


def _escaped(char: str) -> str:
    is_unsafe = (unicodedata.category(char) in _CATEGORIES and char not in _JOINERS) or char in _NOT_IN_XML
    return ascii(char)[1:-1] if is_unsafe else char
