"""Keeps users' text from acting on a terminal."""


def inert(text: str) -> str:
    """Escapes whatever a terminal would act on rather than show."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
