"""What counts as a secret, and its masking: in confs and commands, and in logs and errors."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

_MASK = "*****"
_SECRET = (
    r"passw(?:or)?d|passphrase|\bpass\b|_pass\b|\bpwd\b|secret|token(?!i[sz])|credential|"
    r"auth\.payload|(?:api|private|access|account|signing|encryption|keystore).?key|key\.pem"
)
_SECRET_KEY = re.compile(_SECRET + r"|(?-i:_KEY)\b|jaas|authorization|user\.info", re.I)
# The password of a URL, or the token that stands for its user.
_IN_URL = r"(://[^/:@\s]*:)\S{1,1000}(?=@)|(://)[^/:@\s]{1,1000}(?=@)"
# That, or what follows the likes of `password=` in a connection string, or `"password":` in JSON.
_SECRET_INSIDE = re.compile(
    rf"{_IN_URL}|((?:{_SECRET}|[?&]sig\b|signature)[\w.-]{{0,40}}(?:\s*=|\"\s*:)\s*)"
    r"(?:\"[^\"]*\"|'[^']*'|[^&;\s]*)",
    re.I,
)
_URL_PASSWORD = re.compile(rb"(://[^/:@\s]*:)[^/@\s]{1,1000}(?=@)")
_SHORTEST_TOKEN = 16  # before a URL's host; anything shorter is a user's name, such as `postgres`
_SHORTEST = 6  # to mask a shorter secret in a log would hide ordinary words, and so reveal it


def _is_secret(key: object, value: object) -> bool:
    return bool(value) and _SECRET_KEY.search(str(key)) is not None


def _after_options(words: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """In a command, an option and the word after it are as a conf's key and its value."""
    for before, word in zip(["", *words], words, strict=False):
        is_option = isinstance(before, str) and before.startswith("-") and "=" not in before
        yield before if is_option else "", word


def redact(value: Any) -> Any:
    """A conf, or a part of one, as it may be shown to a client."""
    if isinstance(value, dict):
        return {k: _MASK if _is_secret(k, each) else redact(each) for k, each in value.items()}
    if isinstance(value, list | tuple):
        shown = [
            _MASK if _is_secret(k, each) else redact(each) for k, each in _after_options(value)
        ]
        return shown if isinstance(value, list) else tuple(shown)
    return _SECRET_INSIDE.sub(rf"\1\2\3{_MASK}", value) if isinstance(value, str) else value


def shown_command(argv: tuple[str, ...]) -> str:
    return shlex.join(redact(argv))


def _secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    """All that `redact` would mask."""
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else _after_options(value):
            yield from _secrets_in(each, is_secret or _is_secret(key, each))
    elif isinstance(value, str):
        if is_secret:
            yield from value.splitlines()  # a log has a stamp before each line of a key
            yield re.sub(r"^(Bearer |Basic |[^:\s]*:)", "", value)
        for match in _SECRET_INSIDE.finditer(value):
            secret = value[match.end(match.lastindex or 0) : match.end()].strip("\"'")
            if not match[2] or len(secret) >= _SHORTEST_TOKEN:
                yield secret
    elif is_secret and isinstance(value, int):
        yield str(value)


class Scrubber:
    """Masks the secrets of some confs wherever they turn up, and the password of any URL.

    It searches for plain bytes, so that a flood of output costs little more.
    """

    def __init__(self, conf: Any = None) -> None:
        self._known: list[bytes] = []
        self.learn(conf)

    def learn(self, conf: Any) -> None:
        known = set(self._known)
        for secret in _secrets_in(conf):
            for plain in {secret, unquote(secret)} if len(secret) >= _SHORTEST else ():
                raw = plain.encode(errors="backslashreplace")
                forms = json.dumps(plain)[1:-1], repr(plain)[1:-1], quote(raw, safe="")
                known.update([raw, *(each.encode() for each in forms)])
        self._known = sorted(known, key=len, reverse=True)  # one may be a part of another

    def scrub(self, text: bytes) -> bytes:
        for secret in self._known:
            text = text.replace(secret, _MASK.encode())
        return _URL_PASSWORD.sub(rb"\1" + _MASK.encode(), text) if b"@" in text else text
