"""Print the types of `graphlab.view.payload` for TypeScript. `make lint` runs this."""

from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from graphlab.view import payload

PLAIN = {int: "number", float: "number", str: "string", bool: "boolean", NoneType: "null"}


def translated(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return " | ".join(f'"{word}"' for word in arguments)
    if origin in (Union, UnionType):
        return " | ".join(map(translated, arguments))
    if origin is list or ... in arguments:
        return f"Array<{translated(arguments[0])}>"
    if origin in (tuple, dict):
        inside = ", ".join(map(translated, arguments))
        return f"[{inside}]" if origin is tuple else f"Record<{inside}>"
    return kind.__name__ if is_typeddict(kind) else PLAIN[kind]


for record in filter(is_typeddict, vars(payload).values()):
    print(f"interface {record.__name__} {{")
    for name, kind in get_type_hints(record).items():
        print(f"  {name}{'' if record.__total__ else '?'}: {translated(kind)};")
    print("}")
