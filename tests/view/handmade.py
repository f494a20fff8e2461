"""Timelines built by hand, so that the views are tested against known data and without torch."""

from graphlab.trace.events import Backward, Failure, Gradient, Op, Step, Use
from graphlab.trace.findings import Beat, Finding, NamedTensor
from graphlab.trace.graph import LEAF, Buffer, Change, Module, Node, Saved, Write, ancestry
from graphlab.trace.places import Place
from graphlab.trace.timeline import Timeline

FILE = "/home/student/train.py"
SOURCE = [
    "fake = generator(noise)",
    "score = critic(fake)",
    "loss_critic = score.mean()",
    "loss_gen = -score.mean()",
    "loss_critic.backward(retain_graph=True)",
    "opt_critic.step()",
    "loss_gen.backward()",
]


class Run:
    """Writes events into a timeline as the recorder would."""

    def __init__(self, source=SOURCE):
        self.timeline = Timeline()
        self.timeline.sources[FILE] = list(source)
        self.time = 0
        self.versions = {}

    def tick(self):
        self.time += 1
        return self.time

    def place(self, line):
        return Place(FILE, line, "<module>", "train.py", self.timeline.sources[FILE][line - 1])

    def leaf(self, name, nbytes=100):
        buffer = Buffer((1, 5), "float32", "cpu", nbytes, name, "parameter")
        return Node(LEAF, -1, 0, None, name=name, buffer=buffer, shape=buffer.shape)

    def save(self, buffer=None, slot="self", view=False):
        buffer = buffer or Buffer((8, 5), "float32", "cpu", 160)
        shape = buffer.shape[::-1] if view else buffer.shape
        version = self.versions.get(buffer, 0)
        return Saved(slot, buffer, shape, "float32", version, view, owner_shape=buffer.shape)

    def op(self, line, kind, *parents, saved=(), module=None):
        time, place = self.tick(), self.place(line)
        module = module and Module(module, "Linear")
        node = Node(
            kind, time, time, place, module, parents, tuple(saved), (8, 1), "float32", "cpu"
        )
        self.timeline.add(Op(time, place, kind.lower(), module, (node,)))
        return node

    def linear(self, line, module, weight, *inputs):
        transposed = self.op(line, "TBackward0", weight, module=module)
        saved = [self.save(slot="mat1"), self.save(weight.buffer, "mat2", view=True)]
        return self.op(line, "AddmmBackward0", *inputs, transposed, saved=saved, module=module)

    def backward(self, line, root, retain=False, stop=None):
        nodes = ancestry([root])
        event = Backward(self.tick(), self.place(line), "backward", (root,), tuple(nodes), retain)
        if stop:
            event.failure = Failure("modified by an inplace", event.place, stop.node, stop.saved)
        else:
            event.fed = tuple(node for node in nodes if node.kind == LEAF)
        for node in nodes:
            if not retain and node.kind != LEAF and node.sequence > (stop.node.time if stop else 0):
                node.freed = event
        self.timeline.add(event)
        return event

    def step(self, line, name, leaf, fed_by):
        time, before = self.tick(), self.versions.get(leaf.buffer, 0)
        self.versions[leaf.buffer] = before + 1
        write = Write(time, self.place(line), "Adam", leaf.buffer, before, before + 1, "optimizer")
        gradients = (Gradient(leaf, (fed_by,)),)
        self.timeline.add(Step(time, write.place, "Adam", name, (write,), gradients))
        return write

    def fail(self, line, root, use, write):
        """A backward from `root` that raises on `use`, which `write` made stale."""
        use.saved.change = Change(write.time, write, write.after)
        event = self.backward(line, root, stop=use)
        name = use.saved.label
        story = (
            Beat("saved", use.node.place, use.node.time, f"kept by {use.node.kind}"),
            Beat("changed", write.place, write.time, "by Adam"),
            Beat("needed", event.place, event.time, f"expected version {use.saved.version}"),
        )
        places = (use.node.place, write.place, event.place)
        headline = f"{name} was changed while backward still needed it."
        finding = Finding("modified-in-place", NamedTensor(name, [1, 5]), *places, headline)
        finding.story, finding.advice = story, ("Run the critic again after its step.",)
        finding.time, finding.node, finding.uses = event.time, use.node, (use,)
        self.timeline.report(finding)


def gan(healthy=0, fails=True, critic="critic", source=SOURCE):
    """`healthy` sound iterations, then one in which the critic is stepped too early."""
    run = Run(source)
    names = ("generator.0", f"{critic}.0", f"{critic}.2")
    first, second, last = (run.leaf(f"{name}.weight") for name in names)
    for iteration in range(healthy + fails):
        hidden = run.linear(1, names[0], first)
        fake = run.op(1, "TanhBackward0", hidden, saved=[run.save()], module="generator.1")
        hidden = run.linear(2, names[1], second, fake)
        hidden = run.op(2, "ReluBackward0", hidden, saved=[run.save()], module=f"{critic}.1")
        score = run.linear(2, names[2], last, hidden)
        loss_critic = run.op(3, "MeanBackward0", score)
        broken = iteration == healthy
        loss_gen = broken and run.op(4, "NegBackward0", run.op(4, "MeanBackward0", score))
        write = run.step(6, "opt_critic", last, run.backward(5, loss_critic, retain=broken))
        if broken:
            run.fail(7, loss_gen, Use(score, score.saved[1]), write)
    return run.timeline


def unrolled(length):
    """A chain of `length` nodes on alternating lines, whose middle one saved a stale weight."""
    run = Run()
    weight = run.leaf("cell.weight")
    chain = [run.op(1, "MulBackward0", weight)]
    for index in range(1, length):
        saved = run.save(weight.buffer if index == length // 2 else None)
        chain.append(run.op(1 + index % 2, "MulBackward0", chain[-1], saved=[saved]))
    write = run.step(6, "optimizer", weight, run.backward(5, chain[-1], retain=True))
    middle = chain[length // 2]
    run.fail(7, chain[-1], Use(middle, middle.saved[0]), write)
    return run.timeline
