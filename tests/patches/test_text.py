import random

from graphlab.patches.text import carried_over, old_line, unified_diff


def applied(old, diff):
    lines, result, position = old.splitlines(), [], 0
    for line in diff.splitlines()[2:]:
        if line.startswith("@@"):
            start = int(line[4:].partition(",")[0]) - 1
            result, position = result + lines[position:start], start
            continue
        if line[0] != "+":
            assert lines[position] == line[1:]
            position += 1
        if line[0] != "-":
            result.append(line[1:])
    return result + lines[position:]


def test_a_diff_leads_from_the_old_text_to_the_new():
    draw = random.Random(0)
    for _ in range(300):
        old = draw.choices(["a", "b", "c", "opt.step()"], k=draw.randint(1, 30))
        new = old.copy()
        new.insert(draw.randrange(len(new)), new.pop(draw.randrange(len(new))))
        new[draw.randrange(len(new))] = "d"
        text = "\n".join(old)
        assert applied(text, unified_diff("f", text, "\r\n".join(new))) == new


def test_a_step_that_moved_shows_as_moved():
    diff = unified_diff("f", "a.step()\nb.zero_grad()\nold\n", "b.zero_grad()\nnew\na.step()\n")
    assert diff.splitlines()[3:] == ["-a.step()", " b.zero_grad()", "-old", "+new", "+a.step()"]


def test_lines_are_traced_back_past_an_insertion_and_a_change():
    old, new = "a\nb\nc\n", "x\na\nB\nc\n"
    assert [old_line(old, new, line) for line in (2, 3, 4)] == [1, 2, 3]


def test_a_change_is_carried_over_to_a_text_that_has_changed_elsewhere():
    old, onto = "a\r\nb\r\nc\r\n", "x\r\na\r\nb\r\nC\r\n"
    assert carried_over(old, "a\r\nB\r\nc\r\n", onto) == "x\r\na\r\nB\r\nC\r\n"
    assert carried_over(old, "a\r\nb\r\ny\r\nc\r\n", onto) == "x\r\na\r\nb\r\ny\r\nC\r\n"
    assert carried_over(old, "a\r\nb\r\n", onto) is None
