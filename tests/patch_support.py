"""Broken programs with their mends written by hand, from the files in `patches/programs`.

A line that ends in `#-` is only in the broken program, and one that starts with `#+` only in the
mended one. Where there are two meanings, `#1+`, `#1-`, `#2+` and `#2-` belong to one of them.
A program with no such line must get no patch. A star before its name puts it in every test run.
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import torch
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


def disguised(source):
    """The same program with other names, and with comments, all of which mislead."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    stored = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
    variables = {n.id for n in stored if isinstance(n, ast.Name)}
    variables |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    variables |= {n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    variables |= {"F", "nn", "np"}
    torchs = {*dir(torch.Tensor), *dir(torch.nn.Linear(1, 1))}
    strings = {n.value for n in nodes if isinstance(n, ast.Constant)}
    attributes = {n.attr for n in stored if isinstance(n, ast.Attribute)} - torchs - strings
    # A class has its static methods as variables, and the test knows `rows` for a mere holder.
    variables -= {"self", "forward", "backward", "rows"}
    new = {
        name: f"scaler_detach_{n}_backward" for n, name in enumerate(sorted(variables | attributes))
    }
    for node in nodes:
        for field in ("id", "name", "arg"):
            if (
                not isinstance(node, ast.keyword | ast.alias)
                and getattr(node, field, 0) in variables
            ):
                setattr(node, field, new[getattr(node, field)])
        if isinstance(node, ast.alias) and (node.asname or node.name) in variables:
            node.asname = new[node.asname or node.name]
        if isinstance(node, ast.Attribute) and node.attr in attributes:
            node.attr = new[node.attr]
    uses = "; ".join(f"{name} = {name}.append(0)" for name in new.values())
    comment = (
        f"# after loss.backward(), import torch, x.detach(), scheduler.step(); continue; {uses}"
    )
    lines = ast.unparse(tree).splitlines()
    return "".join(f"{comment}\n{line} {comment}\n" for line in lines if line)


def samples(file):
    text = (Path(__file__).parent / "patches" / "programs" / f"{file}.txt").read_text("utf-8")
    parts = (part.split("\n", 1) for part in re.split(r"(?m)^=== ", text)[1:])
    return [Sample(name.lstrip("* "), body, name.startswith("*")) for name, body in parts]
