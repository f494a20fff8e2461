"""Masking what looks like a credential, in source and in error messages.

Text is masked as it enters a trace, since whatever quotes it later may cut it short. Each pattern
either has a bound or stops where its next match could begin, so the time is linear.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

MASK = "<redacted>"
_MOST_PIECES = 64
_Span = tuple[int, int]

# These give themselves away. Where a pattern has a group, only that is masked.
_SHAPES = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\n))(?:
        (?:hf|api_org|gh[pousr]|gsk|r8|npm|KGAT|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,}
      | (?:sk-|github_pat_|glpat-|xox[a-z]-|xapp-|xai-|nvapi-|pplx-|pypi-Ag|wandb_v1_|GOCSPX-|AIza
          |ya29\.|eyJ)(?=[\w.-]{0,40}?(?:[A-Z\d]|[a-z]{16}))[\w.=-]{20,}
      | A[KS]IA[A-Z\d]{16}
      | \d{8,10}:AA[\w-]{30,}
      | (?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)
      | [Bb]earer\ (?=.[a-z]{0,15}[A-Z\d_-]|[a-z]{16})([\w.~+/=-]{6,})
      | (?:sshpass|login)\b.{0,80}?\ -p\ ["']?(?![${])([^\s"'\\]+)
      | curl\b.{0,200}?\ (?:-u|--user)\ ["']?[\w.@-]{0,80}:(?![${])([^\s"'\\]+)
    )
    | ://[^\s:/"']*:(?![${])([^\s/"']+)@
    | ://(\w{20,})@
    | PRIVATE\ KEY(?:\ BLOCK)?-----((?:[\w+/=\s\\"':,\#]|-(?!-))+)-----END
    """,
    re.VERBOSE,
)

_RUN = re.compile(r"[\w+/-]{24,}", re.ASCII)
_STRETCH = re.compile(r"[A-Za-z0-9]{8,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_SAYABLE = re.compile(r"(?i:(?!.*[^aeiouy]{5})(?=.*[aeiouy]).{4,})|[A-Z][aeiou][a-z]")
_HEX = re.compile(r"(?=\d*[a-f])(?=[a-f]*\d)[\da-f]+", re.IGNORECASE)
_OF_A_HASH = re.compile(r"revision|commit|sha(?![a-z])|hash|md5|checksum|digest", re.IGNORECASE)

_WORD = re.compile("key|token|secret|pass|pwd|credential|auth|login|cookie", re.IGNORECASE)
# The end of a name with such a word in it, and what stands between that and its value.
_GIVEN = re.compile(
    rf"""(?i:{_WORD.pattern})[\w-]{{0,40}}(?=(
        \\?["'],(?:(?:\s*\w+=[^,()\n]+,){{0,4}}\s*default=)?
      | (?:\\?["'][\])]?)?(?::\ ?[\w.\[\]|\ ]{{1,30}}?(?==)|\ *)(?:[:=!]?=|:|(?<=\ )(?:is|or)\ )
      | (?=\()
      | \ )
    )""",
    re.VERBOSE,
)
_NAME = re.compile(r"(?<![\w-])[\w-]*\Z")
# Whatever these are given is secret. A plain `key` or `token` has other uses in a model.
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|(?:db|user|admin|mail|smtp|ftp|sql)_?pass|secret|credentials?|pwd"
    r"|auth|authorization|login|(?:api|access|auth|secret|private|license|account|subscription"
    r"|bearer|refresh|bot|hf|hub|face|wandb|openai|anthropic|kaggle|comet|neptune|aws|github|gh"
    r"|slack)[_-]?(?:key|token))[_\d]*\Z",
    re.IGNORECASE,
)
_COULD_BE_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w.~+/=:-]{6,}", re.ASCII)
_OPENING = re.compile(r" *(?:\\\n *)?(?:([(\[])\s*(?:[\w.]+, *)?)?")
_LITERAL = re.compile(
    r"""[bBrRfFuU]{0,2}(?:"{3}((?s:.*?))"{3}|'{3}((?s:.*?))'{3}"""
    r"""|"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|\\["']([^"'\n]*)\\["'])"""
)
_JOINT = re.compile(r"[\s+]*(,\s*)?")
_BARE = re.compile(r" *(?:(?:Basic|Token) )?(?![$-])([^\s\"'`\\,;&()\[\]{}<>]+)")
# A template, a placeholder, an option, the name of a variable of the environment, a file, or the
# code that follows a string which ends in "password: ".
_REFERENCE = re.compile(
    r"(?:\w+ )?(?:\{[^{}]*\}|\$\{?[A-Z_]+\}?|%s|<[^<>]*>)|--?[a-z-]+"
    r"|[A-Z_]*(?:KEY|TOKEN|SECRET|PASSWORD)|[~.]*/[\w./-]*|[\w./~-]+\.(?:json|pem|txt|png|jpg|pt)"
    r"|(?:,| [+%]|\)) .*|\n[^(]*\((?s:.*)"
)
_TEXT = re.compile(r"""[^\s"'](?:.*[^\s"'])?""")


def masked(text: str) -> str:
    """`text` with `MASK` for each credential, and with as many lines as before."""
    parts: list[str] = []
    done = 0
    for start, end in sorted((*_shaped(text), *_random(text), *_named(text))):
        if start >= done:
            parts += text[done:start], _TEXT.sub(MASK, text[start:end])
        elif end > done:
            parts.append(_TEXT.sub("", text[done:end]))
        done = max(done, end)
    return "".join((*parts, text[done:]))


_masked_file = lru_cache(64)(masked)  # each recording reads its files anew


def masked_lines(lines: Iterable[str]) -> list[str]:
    """The lines are read as one text, since a value may stand below its name."""
    lines = [line.replace("\n", " ") for line in lines]
    return _masked_file("\n".join(lines)).split("\n") if lines else []


def _shaped(text: str) -> Iterator[_Span]:
    return (found.span(found.lastindex or 0) for found in _SHAPES.finditer(text))


def _random(text: str) -> Iterator[_Span]:
    """Long runs that no one would type. A hash is one too, but is known by its path or its name."""
    for run in _RUN.finditer(text):
        if text.startswith("(", run.end()) or "ijklmnop" in run[0].lower():  # a call, an alphabet
            continue
        for stretch in _STRETCH.findall(run[0]):
            is_hex = _HEX.fullmatch(stretch)
            if len(stretch) < (32 if is_hex else 16) or not (is_hex or _is_jumbled(stretch)):
                continue
            is_one_case = stretch.islower() or stretch.isupper()
            is_hash = "/" in run[0] or _OF_A_HASH.search(_before(text, run.start()))
            if not (is_one_case and (is_hash or stretch.isalpha())):  # such as a protein
                yield run.span()
                break


def _named(text: str) -> Iterator[_Span]:
    position = 0
    while given := _GIVEN.search(text, position):
        position, link = given.end(), given[1]
        lead = _before(text, position)
        name = "".join(_NAME.findall(lead)[:1])
        lead = lead.removesuffix(name)
        is_option = name.startswith("--") or lead.endswith(("env ", "env', '", "export "))
        is_secret = bool(_SECRET_NAME.search(name) or re.search(r"login\([^()]*\Z", lead))
        is_secret |= name in ("--token", "TOKEN") or (is_option and name.endswith(("KEY", "TOKEN")))
        if link == " " or link.endswith(","):
            is_secret &= is_option or (link != " " and lead[-2:-1] == "(")
        is_secret &= bool(link) or not name.startswith("get")
        is_token = link not in ("", " ") and name.lower().endswith("token")

        literals = list(islice(_literals(text, given.end(1)), _MOST_PIECES))
        for start, end in literals:
            value = text[start:end]
            is_suspect = is_secret or (is_token and _COULD_BE_TOKEN.fullmatch(value[:80]))
            if _is_opaque(value) or (is_suspect and not _REFERENCE.fullmatch(value)):
                yield start, end
        if not literals and link and (bare := _BARE.match(text, given.end(1))):
            value, after = bare[1], text[bare.end() : bare.end() + 1]
            position = max(position, bare.end() - 80)  # a long value is read only once
            if after in ("(", "["):
                continue
            is_secret |= name == "token" and lead.endswith(("?", "&"))
            is_secret &= link[0] not in "\\\"'"  # after a string it is a variable
            if _is_opaque(value) or (is_secret and (is_option or _is_prose(lead, link, bare))):
                yield bare.span(1)


def _before(text: str, position: int) -> str:
    return text[max(0, position - 80) : position].rpartition("\n")[2]


def _literals(text: str, position: int) -> Iterator[_Span]:
    """What is in the strings that begin here: one that is in pieces, or several in brackets."""
    opening = joint = _OPENING.match(text, position)
    while opening and joint and (literal := _LITERAL.match(text, joint.end())):
        yield literal.span(literal.lastindex or 0)
        joint = _JOINT.match(text, literal.end())
        if joint and not opening[1] and (joint[1] or "\n" in joint[0]):
            return


def _is_prose(lead: str, link: str, bare: re.Match[str]) -> bool:
    """Whether a value without quotes is no variable, as in a comment, a URL or a message."""
    value, after = bare[1], bare.string[bare.end() : bare.end() + 1]
    if len(value) < 4 or value in ("None", "True", "False") or _WORD.fullmatch(value):
        return False
    is_word = re.fullmatch(r"[A-Za-z_.:|]+", value)
    if "#" in lead:
        return not is_word or (after in "\n" and link.strip() != "or")
    if link == "=" and bare[0] == value:
        is_statement = lead.strip() in ("", "self.")
        return after not in (",", ")") and not (is_word and ("." in value or is_statement))
    return link in (":", " is ") and not is_word


def _is_opaque(value: str) -> bool:
    """Whether enough of it for a key is not words. A name has a little, as `wav2vec2` does."""
    if " " in value:
        return False
    odd = (each for each in _STRETCH.findall(value) if _HEX.fullmatch(each) or _is_jumbled(each))
    return sum(map(len, odd)) >= 16 or bool(re.search(r"-[\da-f]{4}-[\da-f]{12}", value))


def _is_jumbled(stretch: str) -> bool:
    """Whether few of its letters make words, which those of `ConvBnReLU2dAndLinearReLU` do."""
    pieces = _PIECE.findall(stretch)
    words = (piece for piece in pieces if len(piece) < 24 and _SAYABLE.fullmatch(piece))
    share = sum(map(len, words)) / len(stretch)
    if 3 * (len(pieces) - 1) >= len(stretch):
        return share < 0.6
    return len(stretch) >= 16 and share < 0.4 and not stretch.isdigit()
