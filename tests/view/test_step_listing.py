from graphlab.view.step_listing import listing


def test_old_lines_stand_above_the_lines_that_replace_them():
    code = listing([(" ", "a"), ("+", "new"), ("-", "b"), ("-", "c"), (" ", "d"), ("-", "last")])
    assert code["lines"] == {"1": "a", "2": "new", "3": "d"}
    assert (code["added"], code["removed"]) == ([2], {"2": ["b", "c"], "4": ["last"]})
