"""Text from a user or an agent, made safe to show."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, except line breaks."""
    return "\n".join(map(one_line, text.split("\n")))


def one_line(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
