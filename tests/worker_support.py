"""How `--dist loadscope` shares out the tests: a file at a time, but the course by chapters."""

import re

import pytest

CHAPTER = re.compile(r"test_notebooks\.py::.*\[.*?(\d\d-[a-z]+)")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadScopeScheduling

    class ByFileOrChapter(LoadScopeScheduling):
        def _split_scope(self, nodeid):
            chapter = CHAPTER.search(nodeid)
            return chapter[1] if chapter else super()._split_scope(nodeid)

    return ByFileOrChapter(config, log) if config.getvalue("dist") == "loadscope" else None
