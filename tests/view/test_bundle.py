"""The scripts of a page share one scope."""

import re
from collections import Counter
from importlib.resources import files


def test_no_two_scripts_declare_the_same_name():
    assets = (files("graphlab.view") / "assets").iterdir()
    sources = "\n".join(each.read_text("utf-8") for each in assets if each.name.endswith(".js"))
    names = Counter(re.findall(r"(?m)^(?:export )?(?:const|let|function|class) (\w+)", sources))
    assert names["mountExplorer"] == 1
    assert [name for name, count in names.items() if count > 1] == []
