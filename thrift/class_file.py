"""The methods and interfaces in a Java class file (JVM specification, chapter 4)."""

import io
import struct
from typing import NamedTuple

_UTF8, _LONG, _DOUBLE, _CLASS = 1, 5, 6, 7
_CONSTANT_BYTES = {
    **dict.fromkeys([8, 16, 19, 20], 2),
    15: 3,
    **dict.fromkeys([3, 4, 9, 10, 11, 12, 17, 18], 4),
    **dict.fromkeys([_LONG, _DOUBLE], 8),
}
_PRIVATE, _STATIC, _ABSTRACT = 0x2, 0x8, 0x400


class ClassFile(NamedTuple):
    """A class's interfaces, and its methods that are neither static nor abstract."""

    interfaces: list[str]
    methods: set[str]  # those that are not private, and so can override another
    private_methods: set[str]


class _Reader(io.BytesIO):
    def number(self, layout: str = ">H") -> int:
        value: int = struct.unpack(layout, self.read(struct.calcsize(layout)))[0]
        return value

    def names(self) -> dict[int, str]:
        """The strings and classes of the constant pool, by index."""
        strings, classes = {}, {}
        indexes = iter(range(1, self.number()))
        for index in indexes:
            tag = self.number(">B")
            if tag == _UTF8:
                strings[index] = self.read(self.number()).decode(errors="replace")
            elif tag == _CLASS:
                classes[index] = self.number()
            else:
                self.read(_CONSTANT_BYTES[tag])
            if tag in (_LONG, _DOUBLE):  # these take up two entries of the pool
                next(indexes, None)
        return strings | {index: strings[name] for index, name in classes.items()}

    def members(self) -> list[tuple[int, int]]:
        """Read a table of fields or methods, and return each one's flags and name index."""
        members = []
        for _ in range(self.number()):
            members.append((self.number(), self.number(">H2x")))
            for _ in range(self.number()):
                self.read(self.number(">2xI"))
        return members


def read_class(class_file: bytes) -> ClassFile:
    """Parse a class file. Raises `ValueError` if it is not one."""
    reader = _Reader(class_file)
    try:
        if reader.number(">I4x") != 0xCAFEBABE:
            raise ValueError("not a class file")
        names = reader.names()
        count = reader.number(">6xH")  # after its flags, name and parent
        found = ClassFile([names[reader.number()] for _ in range(count)], set(), set())
        reader.members()  # the fields
        for flags, name in reader.members():
            if not flags & (_STATIC | _ABSTRACT):
                (found.private_methods if flags & _PRIVATE else found.methods).add(names[name])
        return found
    except (struct.error, KeyError):
        raise ValueError("not a class file") from None
