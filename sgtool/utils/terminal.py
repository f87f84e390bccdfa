"""Safe display of untrusted text on a terminal."""


def escape_control_characters(text: str) -> str:
    """Replace each non-printable character by its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )
