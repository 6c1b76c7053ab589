"""What counts as a secret, and how it is masked.

There are two rules, because a mistake costs differently in each place.

`redact` is for replies and pages. The original is kept, so it hides whatever may be a secret: any
value under a name like `password`, and anything in a text that could be a login.

`Scrubber` is for logs, where masked text is lost for good. It hides the secret values of the conf
and the environment wherever they appear, and the passwords of unmistakable connection strings.

Both take time linear in the text. So each pattern either starts only once in the stretch of text
that it scans, or consumes all that it scans.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

_MASK = "*****"
_SHORTEST = 6  # to mask a shorter secret in a log would hide ordinary words, and so reveal it

# These patterns search a name's words, as `_words` writes them.
_PASSWORD = r"pass(?:w|phrase|code)|\b(?:db)?(?:pass|pw)\b|pwd\b"
_SECRET_NAME = re.compile(
    rf"{_PASSWORD}|secret|token(?!i[sz])|credential|\bcreds\b|jaas|authorization|\bauth$|"
    r"auth payload|user info|key pem|\bsig$|signature$|"
    r"(?:api|private|access|account|signing|encryption|keystore) ?key"
)
# The setting says where a secret is or how it is used, as in `token.url` or `password.file`.
_ABOUT_A_SECRET = re.compile(
    r"\b(?:file|path|dir|location|ur[il]|endpoint|host|name|user|username|type|class|provider|"
    r"method|mode|field|column|header|prefix|pattern|region|scope|enabled|ttl|timeout|"
    r"(?:sort|partition|routing|public|shard|group|cache) key|client auth|[be]os token)$"
)
# Under any other name a number is a quantity, as in `max_tokens` or `secret.refresh.ms`.
_MAY_BE_A_NUMBER = re.compile(
    r"(?!.*\b(?:max|min|num|per)\b).*(?:pass(?:word|wd|phrase|code)?|pwd?|secret|token|key|"
    r"credentials)(?: \d+)?$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_GENERATED = re.compile(r"(?=\D*\d)[\w+/=-]{16,}")  # like an API key, and unlike a field's name
_QUANTITY = re.compile(r"-?[\d.]{1,15}")

_BRACED = r"\{(?:[^}\n]|\}\})*\}?"  # ODBC's quoting, in which `}}` stands for `}`
_PORT = r"\d{1,5}[\"',;&|)\]}<\\]"  # and the character that ends its URL
# Passwords that no ordinary text looks like. In each pattern, group 1 is what comes before one.
_IN_URL = (
    rf"(://[\w.%+@~$!*=-]*+:)(?!@|{_PORT}|\d+[?#])"
    r"[^/\s\"@]*+(?:@[^/\s\"@,;&|')?]*+)*(?=@(?!sha256:))"
)
_IN_ORACLE = r"(jdbc:oracle:\w+:[^/\s@:]++/)(?:\"[^\"\s]*+\"|[^\s\"@:]++)(?=@)"
_IN_GO_DSN = r"(?<![^\s\"])([^\s\":]*+:)(?!//)[^\s\"]+(?=@(?:tcp[46]?|unix)\()"
_IN_PROPERTIES = rf"(?i)((?:[;?&]|; |\b(?=\w++=\{{))(?:pwd|password)=)(?:{_BRACED}|[^;&\s\"']+)"
# Each has a text that it cannot match without, which is far quicker to look for.
_CERTAIN = (
    (_IN_URL, [b"://"]),
    (_IN_ORACLE, [b"jdbc:oracle:"]),
    (_IN_GO_DSN, [b"@tcp", b"@unix("]),
    (_IN_PROPERTIES, [b"pwd=", b"password="]),
)
_CERTAIN_IN_TEXT = [re.compile(pattern) for pattern, _ in _CERTAIN]
_CERTAIN_IN_BYTES = [(re.compile(pattern.encode()), signs) for pattern, signs in _CERTAIN]

# A word, or the first line if that starts as a URL, whose password may hold spaces.
_STRETCH = re.compile(r"\A[\w+:.-]+://.*|\S+")
# What may come before a password that runs up to the last `@` of its stretch. The first that
# matches counts. The flag is that of `_Span.is_likely`.
_LOGINS = (
    (re.compile(r"jdbc:oracle:\w+:[^/@:]++/"), True),
    (re.compile(rf"://[^/:\s\"]*+:(?!{_PORT})"), True),
    # A token in place of the user. PostgreSQL takes none there.
    (re.compile(r"(?<!postgres)(?<!postgresql)://(?=[^/:@\s\"]++@)"), True),
    (
        re.compile(r"\A[\w.@-]++:(?![/\"'])(?=.*@[\w.-]*+(?::\d+\b|/))"),
        True,
    ),  # user:password@host/db
    (re.compile(r"(?<![^=\"'(])[\w.@-]++:(?![/\"'])"), False),  # user:password@host
    (re.compile(r"\A\w++/(?=[^/]*\Z)"), False),  # user/password@host
)
_NOT_A_PASSWORD = re.compile(r"\d{1,5}[/?#]")  # a port and a path
_SHORTEST_TOKEN = 16  # before a URL's host; anything shorter is a user's name, such as `postgres`

_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]++)(?:[ \t]*+=|(\\?[\"']\s*+:)|(:)(?= ))[ \t]*+")
_QUOTED = r"\"(?:[^\"\\]|\\.)*\"?|'(?:[^'\\]|\\.)*'?|(?:Bearer|Basic) [^\s\"']+"
_JSON_VALUE = re.compile(rf"\s*+(?:{_QUOTED}|[\[{{](?s:.*)|[^\s,}}]*)")
_QUERY_VALUE = re.compile(rf"{_QUOTED}|[^&\s]*")
_PROPERTY_VALUE = re.compile(rf"{_QUOTED}|{_BRACED}|[^;\n]*")
_WORD_VALUE = re.compile(rf"{_QUOTED}|{_BRACED}|\S*")


class _Span(NamedTuple):
    """A part of a text that may be a secret. If not `is_likely`, logs are not searched for it."""

    start: int
    end: int
    is_likely: bool


def _words(name: object) -> str:
    """`dbPass`, `DB_PASS` and `db.pass` all give `db pass`."""
    return " ".join(_WORD.findall(str(name))).lower()


def _may_be_secret(name: object, value: object) -> bool:
    words = _words(name)
    if words.rpartition(" ")[2] == "key" and _GENERATED.fullmatch(str(value)):
        return True
    return bool(value) and bool(_SECRET_NAME.search(words) or re.search(r"_KEY\b", str(name)))


def _is_likely_secret(name: object, value: Any) -> bool:
    words = _words(name)
    if not _may_be_secret(name, value) or _ABOUT_A_SECRET.search(words):
        return False
    items = value.values() if isinstance(value, dict) else value
    items = items if isinstance(value, dict | list) else [value]
    is_quantity = all(_QUANTITY.fullmatch(str(each)) for each in items)
    return not is_quantity or bool(_MAY_BE_A_NUMBER.match(words))


def _login_spans(text: str) -> Iterator[_Span]:
    for pattern in _CERTAIN_IN_TEXT:
        yield from (_Span(match.end(1), match.end(), True) for match in pattern.finditer(text))
    for stretch in _STRETCH.finditer(text) if "@" in text else ():
        word, offset = stretch[0], stretch.start()
        end = word.rfind("@")
        for pattern, is_likely in _LOGINS if end > 0 else ():
            if (match := pattern.search(word)) and match.end() < end:
                secret = word[match.end() : end]
                is_user = match[0] == "://" and len(secret) < _SHORTEST_TOKEN
                is_likely = is_likely and not is_user and not _NOT_A_PASSWORD.match(secret)
                yield _Span(offset + match.end(), offset + end, is_likely)
                break


def _assigned_spans(text: str) -> Iterator[_Span]:
    """The values in the likes of `password=x`, `"password": "x"` and `Authorization: x`."""
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        name, is_json, is_header = match.groups()
        position, words = match.end(), _words(name)
        generated = _GENERATED.match(text[position : position + 64].lstrip("\"'"))
        if not _may_be_secret(name, generated[0] if generated else "x"):
            continue
        if is_header and words.endswith(("error", "exception")):  # a line of a traceback
            continue
        before = text[max(0, match.start() - 2) : match.start()].rstrip(" ")[-1:]
        if is_json:
            pattern = _JSON_VALUE
        elif before in ("?", "&"):
            pattern = _QUERY_VALUE
        else:
            pattern = _PROPERTY_VALUE if before in ("", ";") else _WORD_VALUE
        if (value := pattern.match(text, position)) and value[0]:
            position = value.end()
            yield _Span(value.start(), position, _is_likely_secret(name, _unquoted(value[0])))


def _spans(text: str) -> list[_Span]:
    return sorted([*_login_spans(text), *_assigned_spans(text)])


def _masked(text: str) -> str:
    parts, done = [], 0
    for start, end, _ in _spans(text):
        if start > done:  # otherwise it overlaps the last, and shares its mask
            parts += [text[done:start], _MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _with_options(words: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Pair each word of a command with the option before it, which names it as a key would."""
    for before, word in zip(["", *words], words, strict=False):
        is_option = isinstance(before, str) and before.startswith("-") and "=" not in before
        yield before if is_option else "", word


def redact(value: Any) -> Any:
    """A conf, a part of one, or a message, as it may be shown to a client."""
    if isinstance(value, dict):
        return {k: _MASK if _may_be_secret(k, each) else redact(each) for k, each in value.items()}
    if isinstance(value, list | tuple):
        shown = [_MASK if _may_be_secret(k, v) else redact(v) for k, v in _with_options(value)]
        return shown if isinstance(value, list) else tuple(shown)
    return _masked(value) if isinstance(value, str) else value


def without_password(url: str) -> str:
    """A database's URL as it may be stored. A client can still connect with its own password."""
    mask = re.escape(_MASK)
    return re.sub(rf":{mask}(?=@)|(?<=[?&])\w+={mask}&?", "", _masked(url)).rstrip("?&")


def shown_command(argv: tuple[str, ...]) -> str:
    return shlex.join(redact(argv))


def _unquoted(value: str) -> str:
    if value.startswith("{"):
        return value[1:].removesuffix("}").replace("}}", "}")
    return value.strip().strip("\"'")


def _secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    """The texts that logs must not show. All that is inside a secret dict or list is secret."""
    if isinstance(value, dict | list | tuple):
        for name, each in value.items() if isinstance(value, dict) else _with_options(value):
            yield from _secrets_in(each, is_secret or _is_likely_secret(name, each))
    elif isinstance(value, str):
        yield from _secrets_in_text(value, is_secret)
    elif is_secret and isinstance(value, int):
        yield str(value)


def _secrets_in_text(text: str, is_secret: bool) -> Iterator[str]:
    if is_secret:
        yield from text.splitlines()  # a log has a stamp before each line of a private key
        yield re.sub(r"^(Bearer |Basic |[^:\s]*:)", "", text)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            yield from _secrets_in(json.loads(text))
    for start, end, is_likely in _spans(text):
        if is_likely:
            secret = text[start:end]
            yield from (secret, _unquoted(secret).removeprefix("Bearer ").removeprefix("Basic "))
            if not secret.startswith(("{", "'", '"')):  # the span may run past the secret's end
                yield re.split(r"[;&\s]", secret, maxsplit=1)[0]


def _spellings(secret: str) -> Iterator[bytes]:
    """As it is, and as it looks in JSON, a `repr` or a URL."""
    for plain in {secret, unquote(secret)}:
        raw = plain.encode(errors="backslashreplace")
        yield raw
        for each in json.dumps(plain)[1:-1], repr(plain)[1:-1], quote(raw, ""), quote_plus(raw):
            yield each.encode()


class Scrubber:
    """Masks secrets in logs. It knows those of this process's environment, which tasks inherit.

    It searches for plain bytes before it tries a pattern, so that a flood of output costs little.
    """

    def __init__(self, conf: Any = None) -> None:
        self._known: list[bytes] = []
        folders = "PWD", "OLDPWD"  # the shell's working directories, not passwords
        self.learn([conf, {name: v for name, v in os.environ.items() if name not in folders}])

    def learn(self, conf: Any) -> None:
        known = set(self._known)
        for secret in _secrets_in(conf):
            # A path to a file of secrets, as in GOOGLE_APPLICATION_CREDENTIALS, is not one itself.
            is_path = secret.startswith("/") and os.path.exists(secret)  # noqa: PTH110
            if len(secret) >= _SHORTEST and not is_path:
                known.update(_spellings(secret))
        self._known = sorted(known, key=len, reverse=True)  # one may be a part of another

    def scrub(self, text: bytes) -> bytes:
        mask = _MASK.encode()
        for secret in self._known:
            if not secret.isdigit():
                text = text.replace(secret, mask)
            elif secret in text:  # but not as part of a longer number, such as a timestamp
                text = re.sub(rb"(?<!\d)%b(?!\d)" % secret, mask, text)
        if b"@" in text or b"=" in text:
            lowered = text.lower()
            for pattern, signs in _CERTAIN_IN_BYTES:
                if any(sign in lowered for sign in signs):
                    text = pattern.sub(rb"\1" + mask, text)
        return text
