"""The search for names, which `record` and `compare` share, leaves the program alone."""

import sys
import weakref

import pytest
import torch
from torch import nn

import graphlab

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def recorded(program):
    with graphlab.record() as trace:
        program()
    assert trace.notices == []


def compared(program):
    assert graphlab.compare(program, program)


both = pytest.mark.parametrize("watch", [recorded, compared])


def train(net):
    net(torch.ones(2)).sum().backward()
    torch.optim.SGD(net.parameters()).step()


def traps(ran):
    """Objects that add to `ran` when anything but their type is asked for."""

    def trap(name, result=None):
        return lambda *_: ran.append(name) or result

    class Meta(type):
        __eq__, __hash__ = trap("metaclass ==", False), type.__hash__

    class Key(metaclass=Meta):
        __repr__ = __str__ = trap("repr", "key")

    class Lazy:
        __dict__, __class__ = property(trap("__dict__", {})), property(trap("__class__", int))

    class Config(dict):
        items = keys = __iter__ = trap("iteration", iter(()))

    class Touchy(nn.Module):
        def __getattribute__(self, name):
            ran.append(name)
            return object.__getattribute__(self, name)

    class Sized(torch.Tensor):
        numel, size = trap("numel", 1), trap("size", (1,))

    holder, touchy = Key(), Touchy()
    holder.__dict__ = Config({"": 1, Key(): 2})
    objects = [{Key(): torch.ones(1)}, Lazy(), Config(a=1), holder, touchy, weakref.proxy(touchy)]
    objects += [weakref.proxy(Key()), torch.ones(1).as_subclass(Sized)]
    ran.clear()
    return objects


@both
def test_none_of_the_users_code_runs(watch):
    def program():
        held = traps(ran := [])
        train(nn.Linear(2, 1))
        assert held and ran == []

    watch(program)


def through_locals(first, second):
    for _, net in locals().items():
        train(net)


def through_vars(first, second):
    for _, net in vars().items():
        train(net)


def through_exec(first, second):
    exec("first = 5; train(second); assert first == 5")


def through_the_callers_frame(first, second):
    def each():
        for _, net in (held := sys._getframe(1).f_locals).items():
            if isinstance(net, nn.Module):
                held["first"] = None
                train(net)
                assert held["first"] is None

    each()


@both
@pytest.mark.parametrize(
    "function", [through_locals, through_vars, through_exec, through_the_callers_frame]
)
def test_the_program_may_be_using_its_locals(watch, function):
    watch(lambda: function(nn.Linear(2, 1), nn.Linear(2, 1)))


def test_a_passing_use_of_locals_costs_no_names():
    def program():
        critic = nn.Linear(2, 1)
        train(critic)
        assert critic.bias is not None  # pytest makes this look in locals()
        return "{critic}".format(**locals()), locals()["critic"], locals().get("x"), vars(critic)

    assert list(graphlab.compare(program, program).networks) == ["critic"]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.parametrize(
    "convert", [lambda net: torch.jit.script(net), lambda net: torch.jit.trace(net, torch.ones(2))]
)
def test_a_torchscript_module_has_the_users_names(convert):
    net = convert(nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1, bias=False)))
    with graphlab.record() as trace, pytest.raises(RuntimeError):
        loss = net(torch.ones(2)).sum()
        with torch.no_grad():
            list(net.parameters())[-1].add_(1)
        loss.backward()
    assert (trace.findings[0].tensor.name, trace.notices) == ("net.2.weight", [])
