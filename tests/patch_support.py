"""Broken programs with their mends written by hand, from the files in `patches/programs`.

A line that ends in `#-` is only in the broken program, and one that starts with `#+` only in the
mended one. Where there are two meanings, `#1+`, `#1-`, `#2+` and `#2-` belong to one of them.
A program with no such line must get no patch. A star before its name puts it in every test run.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from programs import PRELUDE

_MARK = re.compile(r"^#(\d?)(\+)|  #(\d?)(-)$")


@dataclass
class Sample:
    name: str
    text: str
    is_key: bool  # every test run takes it, and not only `make fix-sweep`

    @property
    def broken(self):
        return self._version(None)

    @property
    def mends(self):
        meanings = set(re.findall(r"#(\d?)[+-]", self.text))
        return [self._version(each) for each in sorted(meanings - {""} or meanings)]

    def _version(self, meaning):
        lines = [PRELUDE]
        for line in self.text.splitlines():
            mark = _MARK.search(line)
            applies = mark and meaning is not None and (mark[1] or mark[3] or "") in ("", meaning)
            if mark and mark[2]:
                code = line[mark.end() :]
                lines += [" " * mark.end() * code.startswith(" ") + code] if applies else []
            elif not applies:
                lines.append(_MARK.sub("", line))
        return "\n".join(lines).rstrip() + "\n"


def samples(file):
    text = (Path(__file__).parent / "patches" / "programs" / f"{file}.txt").read_text("utf-8")
    parts = (part.split("\n", 1) for part in re.split(r"(?m)^=== ", text)[1:])
    return [Sample(name.lstrip("* "), body, name.startswith("*")) for name, body in parts]
