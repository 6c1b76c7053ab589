"""What a task under test has logged and reported."""


class Journal:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.errors: list[str] = []

    def log(self, level: int, text: str) -> None:
        self.lines.append(text)

    def printed(self, source: str, lines: bytes) -> None:
        self.lines.append(lines.decode())

    def error(self, text: str) -> None:
        self.errors.append(text)

    warn = error

    def masked(self, text: str) -> str:
        return text
