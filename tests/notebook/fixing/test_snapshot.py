"""Whatever a cell can reach is as it was after a replay, or the replay is refused."""

import contextlib
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from graphlab.notebook.fixing.state import mappings, snapshot
from graphlab.notebook.fixing.state.snapshot import CannotPutBack, Snapshot

PRELUDE = """
import array, collections, ctypes, dataclasses, functools, hashlib, io, itertools, mmap, queue
import random, sqlite3, threading, types, weakref, numpy, torch
from concurrent.futures import ThreadPoolExecutor
from torch import nn
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def start(setup):
        names = {"__name__": "__main__"}
        exec(PRELUDE + setup, names)
        return names

    return start


def snapshot_for(names, cell):
    return contextlib.closing(Snapshot(names, [compile(cell, "<cell>", "exec")], ["x"]))


TENSORS = [
    ("x = nn.Linear(2, 2)", "x.double().eval().requires_grad_(False)", "x.training, x.weight"),
    ("x = nn.Linear(2, 2)", "x.bias = None; x.more = nn.ReLU()", "x, x.bias"),
    ("x = nn.Linear(1, 1)", "x.register_forward_hook(lambda *_: 0)", "x(torch.ones(1))"),
    ("x = nn.Linear(2, 2)", "nn.utils.parametrizations.weight_norm(x)", "x, x.weight"),
    ("x = nn.LazyLinear(2)", "x(torch.ones(3))", "x, x.weight"),
    ("x = torch.ones(2)", "x += torch.ones(2, requires_grad=True)", "x, x._version"),
    ("x = torch.ones(4).view(2, 2)", "x += torch.ones(2, requires_grad=True)", "x, x._version"),
    ("x = (torch.ones(2, requires_grad=True) * 2,)", "x[0].sin_()", "x, x[0]._version"),
    ("x = torch.ones(1).expand(3)", "x[0] += 1", "x"),
    ("x = torch.tensor([torch.nan]).expand(3).detach()", "x[0] = 1", "x"),
    ("x = torch.ones(2, 3)", "x.t_(); x.resize_(9).zero_()", "x"),
    ("x = torch.ones(99999)", "x[-1] += 1", "x"),
    ("x = torch.utils.data.TensorDataset(torch.ones(2))", "x[0][0].add_(1)", "x.tensors"),
    (
        "seen = [1]; x = torch.utils.data.DataLoader(torch.utils.data.Subset([0], [0]))\n"
        "x.collate_fn = seen.extend",
        "list(x); x.dataset.indices.clear()",
        "seen, len(x)",
    ),
    ("x = torch.ones(2).share_memory_()", "x += 1", "x"),
    ("x = torch.ones(2).untyped_storage()", "x.fill_(0)", "x.tolist()"),
    ("x = torch.eye(2).to_sparse()", "x.mul_(2)", "x"),
    ("with torch.inference_mode(): x = torch.ones(1)", "torch.inference_mode()(x.add_)(1)", "x"),
    (
        "x = torch.ones(1, requires_grad=True); x.grad = torch.ones(1)",
        "x.register_hook(lambda g: g * 5); x.sum().backward()",
        "x.grad, torch.autograd.grad(x.sum(), x)",
    ),
    (
        "seen = []; x = torch.ones(1, requires_grad=True); x.register_hook(seen.append)",
        "x.sum().backward()",
        "seen",
    ),
    (
        "x = torch.jit.script(nn.BatchNorm1d(1))",
        "x(torch.rand(2, 1)); x.eval()",
        "x.state_dict(), x.training",
    ),
    ("x = torch.compile(nn.BatchNorm1d(1), backend='eager')", "x.eval()", "x._orig_mod.training"),
]
CONTAINERS = [
    ("x = {'a': [collections.deque([1]), {2}]}", "x['a'][0].pop(); x['a'][1].add(3)", "x"),
    ("x = collections.Counter('aab')", "x.update('c')", "x"),
    ("x = collections.OrderedDict(a=1, b=2, c=3)", "x.move_to_end('a')", "x"),
    ("x = dict(a=1, b=2)", "x['a'] = x.pop('a')", "x"),
    ("x = collections.defaultdict(int)", "x.default_factory = list", "x"),
    ("seen = {}; x = types.MappingProxyType({0: seen})", "x[0][1] = 1", "seen"),
    ("x = frozenset([nn.ReLU()])", "next(iter(x)).eval()", "[each.training for each in x]"),
    ("x = bytearray(b'ab')", "x[0] = 0; x += b'c'", "x"),
    ("x = array.array('d', [1])", "x[0] = 0; x.append(2)", "x"),
    ("x = memoryview(bytearray(b'abcd'))[::2]", "x[0] = 0", "x.obj"),
    ("x = (ctypes.c_int * 2)()", "x[1] = 3", "x[:]"),
    ("x = mmap.mmap(-1, 4)", "x.write(b'ab')", "x[:], x.tell()"),
    ("x = io.BytesIO(b'ab')", "with x: x.write(b'cde')", "x.getvalue(), x.tell()"),
    ("x = io.StringIO('ab')", "x.read()", "x.getvalue(), x.tell()"),
    (
        "x = queue.Queue(); x.put([1])",
        "x.get().pop(); x.task_done()",
        "x.queue, x.unfinished_tasks",
    ),
    ("x = queue.PriorityQueue(); x.put(2)", "x.put(1)", "x.queue"),
    ("seen = [1]; x = queue.SimpleQueue(); x.put(seen)", "x.get().pop()", "x.qsize(), seen"),
    ("x = threading.Event()", "x.set()", "x.is_set()"),
    ("x = threading.local(); x.a = []", "x.a.append(1); x.b = 1", "vars(x)"),
    ("x = types.SimpleNamespace(a=numpy.ones(2))", "x.a += 1; x.b = 0", "x"),
    ("x = numpy.ma.array([1, 2], mask=[0, 1])", "x[1] = 5", "x"),
    ("x = numpy.ones(4)[1:]", "x.base[0] = 5; x.flags.writeable = False", "x.base, x.flags"),
    ("x = numpy.array([{}, None])", "x[0][1] = 1; x[1] = 2", "x"),
    ("x = numpy.zeros(2, 'i,f')[0]", "x[0] = 1", "x"),
]
GENERATORS = [
    ("x = torch.Generator()", "torch.rand(1, generator=x)", "x.get_state().tolist()"),
    ("x = numpy.random.default_rng()", "x.random()", "x.bit_generator.state"),
    ("x = numpy.random.default_rng()", "x.spawn(1)", "x.bit_generator.seed_seq"),
    ("x = numpy.random.RandomState()", "x.randn()", "x.get_state()"),
    ("x = random.Random()", "x.random()", "x.getstate()"),
    ("x = random.Random().random", "x()", "x.__self__.getstate()"),
    ("x = iter([1, 2, 3])", "next(x)", "x.__length_hint__()"),
    ("x = {'a': (enumerate(range(5)),)}", "next(x['a'][0])", "x['a'][0].__reduce__()[1][1]"),
    ("x = iter('abc').__next__", "x()", "x.__self__.__length_hint__()"),
    ("x = hashlib.sha256()", "x.update(b'a')", "x.digest()"),
    ("x = itertools.count(3, 2)", "next(x)", "x"),
]
CODE = [
    ("@dataclasses.dataclass(slots=True)\nclass A: a: list\nx = A([])", "x.a.append(1)", "x"),
    ("class A: __slots__ = ('__a', 'b')\nx = A()", "x._A__a = 1", "hasattr(x, '_A__a')"),
    ("class A(list): __slots__ = 'b'\nx = A(); x.b = 1", "del x.b", "getattr(x, 'b', 0)"),
    ("class A: seen = []\nx = A()", "x.seen.append(1)", "A.seen"),
    ("class A: pass\nx = A()", "x.__dict__ = {'a': 1}", "vars(x)"),
    ("class x: count = 0", "x.count += 1; x.more = 1", "x.count, hasattr(x, 'more')"),
    ("seen = []\nclass A:\n @property\n def a(_): seen.append(1)\nx = A()", "x.a", "seen"),
    ("seen = []\ndef x(): seen.append(1)", "x()", "seen"),
    ("def x(seen=[]): seen.append(1); x.n = 1", "x()", "x.__defaults__, vars(x)"),
    ("seen = []; x = functools.partial(list.append, seen)", "x(1)", "seen"),
    ("seen = []; x = seen.append", "x(1)", "seen"),
    ("x = functools.cache(lambda: [])", "x().append(1)", "x.cache_info()"),
    ("net = nn.ReLU(); x = weakref.ref(net)", "x().eval()", "net.training"),
    ("net = nn.ReLU(); x = weakref.proxy(net)", "x.eval()", "net.training"),
    (
        "def f(n):\n def x(by):\n  nonlocal n; n += by; return n\n return x\nx = f(0)",
        "x(1)",
        "x(0)",
    ),
    ("x = 1", "del x; y = 2", "globals().get('x'), 'y' in globals()"),
    ("seen = []", "globals()['se' + 'en'].append(1)", "seen"),
    ("", "nn.ReLU.forward = abs", "nn.ReLU.forward"),
    ("import sys", "sys.argv.append('more')", "sys.argv"),
]


@pytest.mark.parametrize(("setup", "change", "look"), [*TENSORS, *CONTAINERS, *GENERATORS, *CODE])
def test_restoring(notebook, setup, change, look):
    names = notebook(setup)
    before, original = repr(eval(look, names)), names.get("x")
    with snapshot_for(names, change) as kept:
        for _ in range(2):
            with kept.replaying():
                exec(change, names)
                assert repr(eval(look, names)) != before
            assert repr(eval(look, names)) == before and names.get("x") is original


def test_a_data_frame_and_its_index(notebook):
    pytest.importorskip("pandas")
    names = notebook("import pandas; x = pandas.DataFrame({'a': [1]}); columns = x.columns")
    with snapshot_for(names, "x, columns") as kept, kept.replaying():
        exec("x.loc[0, columns[0]] += 1; x['b'] = 0", names)
        assert names["x"].to_dict("list") == {"a": [2], "b": [0]}
    assert names["x"].to_dict("list") == {"a": [1]}


def test_a_graph_survives_a_step_that_is_undone(notebook):
    names = notebook("x = nn.Parameter(torch.ones(1)); loss = (x * x).sum()")
    with snapshot_for(names, "x") as kept, kept.replaying():
        exec("with torch.no_grad(): x += 1", names)
    names["loss"].backward()
    assert names["x"].grad.item() == 2


def test_tensors_on_a_device(notebook, device):
    names = notebook(f"x = nn.Linear(2, 2).to('{device}')")
    before = names["x"].weight.tolist()
    with snapshot_for(names, "x") as kept, kept.replaying():
        exec("nn.init.zeros_(x.weight); x.cpu()", names)
    assert names["x"].weight.tolist() == before and names["x"].weight.device.type == str(device)


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("from tally import count", "count()"),
        ("import tally; del tally", "from tally import count; count()"),
        ("", "import tally; tally.count()"),
    ],
)
def test_the_users_own_module(notebook, tmp_path, setup, cell):
    source = "n = 0\nunused = (each for each in 'ab')\ndef count():\n global n; n += 1"
    (tmp_path / "tally.py").write_text(source)
    names = notebook(setup)
    with snapshot_for(names, cell) as kept:
        for _ in range(2):
            with kept.replaying():
                exec(cell, names)
                assert sys.modules["tally"].n == 1
    tally = __import__("tally")
    del sys.modules["tally"]
    assert (tally.n, next(tally.unused)) == (0, "a")


MAPPED = [
    "x = numpy.memmap('data', 'uint8', 'r+')",
    "x = numpy.asarray(numpy.memmap('data', 'uint8', 'r+', offset=4097))[::-1]",
    "x = torch.from_numpy(numpy.memmap('data', 'uint8', 'r+'))[5:]",
    "x = torch.from_file('data', shared=True, size=9000, dtype=torch.uint8)",
    "with open('data', 'r+b') as file: x = mmap.mmap(file.fileno(), 0)",
    "with open('data', 'r+b') as file: x = memoryview(mmap.mmap(file.fileno(), 0))",
]


@pytest.mark.skipif(not mappings.CAN_BE_PRIVATE, reason="Only Linux can remap them.")
@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("setup", MAPPED)
def test_a_mapped_file_is_never_written(notebook, tmp_path, setup, renamed):
    (file := tmp_path / "data").write_bytes(contents := b"\1" * 9000)
    names = notebook(setup)
    if renamed:
        (tmp_path / "other").hardlink_to(file)
        file.unlink()
        file = tmp_path / "other"
    with snapshot_for(names, "x") as kept:
        for _ in range(2):
            with kept.replaying():
                exec("x[0] += 1", names)
                assert names["x"][0] == 2 and file.read_bytes() == contents
    assert names["x"][0] == 1
    exec("x[0] = 7", names)
    assert 7 in file.read_bytes()


@pytest.mark.parametrize("setup", MAPPED)
def test_a_mapped_file_is_refused_on_other_systems(notebook, tmp_path, monkeypatch, setup):
    monkeypatch.setattr(mappings, "CAN_BE_PRIVATE", False)
    (tmp_path / "data").write_bytes(b"\1" * 9000)
    with pytest.raises(CannotPutBack, match="uses x, which is or holds a file that is mapped"):
        snapshot_for(notebook(setup), "x")
    snapshot_for(notebook("x = [numpy.memmap('data', mode=mode) for mode in 'rc']"), "x")


def test_a_mapped_file_keeps_its_size(notebook, tmp_path):
    (tmp_path / "data").write_bytes(b"\1" * 9000)
    names = notebook(MAPPED[-2])
    with pytest.raises((BufferError, CannotPutBack)), snapshot_for(names, "x") as kept:  # noqa: SIM117
        with kept.replaying():
            names["x"].resize(1)
    names["x"].close()
    assert (tmp_path / "data").stat().st_size == 9000


def test_what_does_not_fit_in_memory_is_refused_unless_it_is_read_only(notebook, monkeypatch):
    monkeypatch.setattr(snapshot.psutil, "virtual_memory", lambda: SimpleNamespace(available=999))
    np.save("data.npy", np.ones(1000))
    snapshot_for(notebook("x = numpy.load('data.npy', mmap_mode='r')"), "x")
    with pytest.raises(CannotPutBack, match=r"uses x, .* 0 MiB are free"):
        snapshot_for(notebook("x = numpy.load('data.npy')"), "x")


@pytest.mark.parametrize(
    ("setup", "what"),
    [
        ("x = (each for each in 'ab')", "an iterator (generator)"),
        ("x = enumerate(each for each in 'ab')", "an iterator (generator)"),
        ("x = iter(torch.utils.data.DataLoader([1]))", "an iterator over a DataLoader"),
        ("import lzma; x = lzma.LZMACompressor().flush", "type _lzma.LZMACompressor"),
        ("x = ctypes.pointer(ctypes.c_int())", "LP_c_int"),
        ("import multiprocessing; x = multiprocessing.SimpleQueue()", "multiprocessing.queues"),
    ],
)
def test_what_cannot_be_put_back_is_refused_by_name(notebook, setup, what):
    with pytest.raises(CannotPutBack) as refusal:
        snapshot_for(notebook(setup), "x")
    assert "It uses x, " in str(refusal.value) and what in str(refusal.value)


@pytest.mark.parametrize("holder", ["nn.ReLU()", "lambda _: 0"])
def test_what_the_cell_may_never_use_is_refused_only_when_it_does(notebook, holder):
    names = notebook(f"x = {holder}; x.stream = (each for each in 'ab')")
    with snapshot_for(names, "x") as kept:
        with kept.replaying():
            exec("x(torch.ones(1))", names)
        with pytest.raises(CannotPutBack, match=r"uses x, .* iterator"), kept.replaying():
            exec("try: next(x.stream)\nexcept: pass", names)
    assert list(names["x"].stream) == ["a", "b"]


def test_an_attribute_is_not_taken_for_a_variable(notebook):
    names = notebook("x = types.SimpleNamespace(it=1); it = (each for each in 'a')")
    with snapshot_for(names, "x.it") as kept, kept.replaying():
        assert next(names["it"]) == "a"


def test_a_file_is_read_from_the_same_place_each_time(notebook, tmp_path):
    (tmp_path / "lines").write_text("a\nb\nc\n")
    names = notebook("x = open('lines'); x.readline()")
    with snapshot_for(names, "x") as kept, kept.replaying(), names["x"] as file:
        assert list(file) == ["b\n", "c\n"]
    with file:
        assert next(file) == "b\n"
        with pytest.raises(CannotPutBack, match="line by line"):
            snapshot_for(names, "x")


def test_an_executor_lends_a_replay_none_of_its_threads(notebook):
    names = notebook("x = ThreadPoolExecutor(1)")
    with names["x"] as pool:
        own = pool.submit(threading.current_thread).result()
        with snapshot_for(names, "x") as kept, kept.replaying(), pool:
            assert pool.submit(threading.current_thread).result() is not own
        assert pool.submit(threading.current_thread).result() is own


def test_what_a_thread_is_working_on_is_refused(notebook):
    names = notebook(
        "x, other, begun = queue.Queue(), [], threading.Event()\n"
        "def work(): begun.set(); x.get()\n"
        "thread = threading.Thread(target=work); thread.start(); begun.wait()"
    )
    try:
        with pytest.raises(CannotPutBack, match=r"uses x, .* another thread"):
            snapshot_for(names, "x")
        Snapshot(names, [compile("other, thread", "<cell>", "exec")], ["other", "thread"])
    finally:
        names["x"].put(None)
        names["thread"].join()


def test_what_a_librarys_thread_is_waiting_on_is_refused_when_it_is_used(notebook):
    names = notebook(
        "x = [queue.Queue()]; thread = threading.Thread(target=x[0].get); thread.start()\n"
        "while not x[0].not_empty._waiters: thread.join(0.01)"
    )
    try:
        with snapshot_for(names, "x") as kept:
            with pytest.raises(CannotPutBack, match="another thread"), kept.replaying():
                exec("x[0].put(1)", names)
            assert names["x"][0].unfinished_tasks == 0
    finally:
        names["x"][0].put(None)
        names["thread"].join()


def test_an_interrupt_does_not_cut_the_restoring_short(notebook):
    names = notebook(
        "class A(bytearray):\n"
        " def __setitem__(self, *args):\n"
        "  if next(interrupts, 0): raise KeyboardInterrupt\n"
        "  super().__setitem__(*args)\n"
        "x = [A(b'a'), bytearray(b'b')]; interrupts = iter([1])"
    )
    with snapshot_for(names, "x") as kept, pytest.raises(KeyboardInterrupt), kept.replaying():
        exec("x[0].clear(); x[1].clear()", names)
    assert names["x"] == [b"a", b"b"]
