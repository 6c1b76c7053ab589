"""The names of the methods in a Java class file (JVM specification, chapter 4)."""

import io
import struct

_UTF8, _LONG, _DOUBLE = 1, 5, 6
_CONSTANT_BYTES = {
    **dict.fromkeys([7, 8, 16, 19, 20], 2),
    15: 3,
    **dict.fromkeys([3, 4, 9, 10, 11, 12, 17, 18], 4),
    **dict.fromkeys([_LONG, _DOUBLE], 8),
}


class _Reader(io.BytesIO):
    def number(self, layout: str = ">H") -> int:
        value: int = struct.unpack(layout, self.read(struct.calcsize(layout)))[0]
        return value

    def strings(self) -> dict[int, bytes]:
        """Of the constant pool, by index."""
        found = {}
        indexes = iter(range(1, self.number()))
        for index in indexes:
            tag = self.number(">B")
            if tag == _UTF8:
                found[index] = self.read(self.number())
            else:
                self.read(_CONSTANT_BYTES[tag])
            if tag in (_LONG, _DOUBLE):  # these take two places
                next(indexes, None)
        return found

    def members(self) -> list[int]:
        """The indexes of the names in a table of fields or of methods."""
        names = []
        for _ in range(self.number()):
            names.append(self.number(">2xH2x"))
            for _ in range(self.number()):
                self.read(self.number(">2xI"))
        return names


def method_names(class_file: bytes) -> set[str]:
    """Raise `ValueError` if it is not a class file."""
    reader = _Reader(class_file)
    try:
        if reader.number(">I4x") != 0xCAFEBABE:
            raise ValueError("not a class file")
        strings = reader.strings()
        reader.read(2 * reader.number(">6xH"))  # its flags, name, parent and interfaces
        reader.members()  # the fields
        return {strings[name].decode(errors="replace") for name in reader.members()}
    except (struct.error, KeyError):
        raise ValueError("not a class file") from None
