"""`%graphlab fix --apply N` inserts what was shown as N, and only for the present failure."""

import pytest

FIX = "%graphlab fix"
APPLY = f"{FIX} --apply 1"


def failing(name):
    return f"{name} = torch.ones(2, requires_grad=True).exp()\n{name} += 1\n{name}.sum().backward()"


@pytest.fixture
def notebook(empty_notebook):
    empty_notebook.run("import torch")
    return empty_notebook


def applied(notebook, magic=APPLY):
    """The new cell, and whether patches were searched for."""
    error, shown = notebook.run(magic)
    assert error is None
    return notebook.shell.rl_next_input, bool(shown)


@pytest.mark.parametrize("name", ["", "train"])
def test_a_listing_is_not_searched_for_again(notebook, name):
    notebook.run(f"%%graphlab train\n{failing('a')}", f"{FIX} {name}", "unrelated = 1")
    for magic in (APPLY, f"{FIX} train --apply 1"):
        cell, searched = applied(notebook, magic)
        assert "a = a + 1" in cell and not searched


def test_with_no_listing_it_searches(notebook):
    notebook.run(failing("a"))
    cell, searched = applied(notebook)
    assert "a = a + 1" in cell and searched
    assert applied(notebook) == (cell, False)


def test_the_patch_of_an_earlier_failure_is_not_inserted(notebook):
    notebook.run(f"%%graphlab first\n{failing('a')}", FIX, failing("b"))
    cell, searched = applied(notebook)
    assert "b = b + 1" in cell and searched
    cell, searched = applied(notebook, f"{FIX} first --apply 1")
    assert "a = a + 1" in cell and not searched
    assert "ZeroDivisionError" in notebook.refusal("1 / 0", APPLY)


def test_a_cell_that_fails_again_is_searched_again(notebook):
    notebook.run(failing("a"), FIX, failing("a"))
    assert applied(notebook)[1]


@pytest.mark.parametrize(("header", "cell_id"), [("", "cell"), ("%%graphlab train\n", None)])
def test_a_cell_that_was_edited_and_now_runs(notebook, header, cell_id):
    notebook.run(header + failing("a"), cell_id=cell_id)
    notebook.run(FIX)
    notebook.run(header + "a = 1", cell_id=cell_id)
    assert "In[3] has since run again, as In[5]" in notebook.refusal(APPLY)
    assert notebook.shell.rl_next_input is None


def test_the_magic_may_be_typed_over_the_cell_that_failed(notebook):
    notebook.run(failing("a"), FIX, cell_id="cell")
    assert not applied(notebook)[1]


def test_an_earlier_cell_that_the_patch_repeats_has_been_edited(notebook):
    definition = "def f(x):\n    h = x.exp()\n    h += 1\n    return h"
    notebook.run(definition, cell_id="definition")
    notebook.run("f(torch.ones(1, requires_grad=True)).backward()", FIX)
    notebook.run(definition, cell_id="definition")
    assert not applied(notebook)[1]
    notebook.run(definition.replace("1", "2"), cell_id="definition")
    assert "In[3] has since run again, as In[8]" in notebook.refusal(APPLY)
    notebook.run(FIX)
    cell, searched = applied(notebook)
    assert "h = h + 2" in cell and not searched


def test_an_interrupted_search_is_no_failure_of_its_own(notebook):
    notebook.run("stop = False", f"if stop: raise KeyboardInterrupt\n{failing('a')}", "stop = True")
    assert isinstance(notebook.run(f"# Ask for patches.\n{FIX}")[0], KeyboardInterrupt)
    notebook.run("stop = False")
    assert "a = a + 1" in applied(notebook)[0]
