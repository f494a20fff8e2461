"""The recorder's parts, each given the parts that it needs. Every part needs only earlier ones."""

from __future__ import annotations

from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.cuts.cutting import Cutting
from graphlab.recorder.cuts.grad_mode import GradMode
from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.fast_path.shortcut import Shortcut
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.recorded_steps import RecordedSteps
from graphlab.recorder.intercept.sorting import classify
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.attributes import Attributes
from graphlab.recorder.observe.backward import Backwards, Pass
from graphlab.recorder.observe.checkpoints import Checkpoints
from graphlab.recorder.observe.custom_functions import CustomFunctions
from graphlab.recorder.observe.errors import Errors
from graphlab.recorder.observe.new_nodes import NewNodes
from graphlab.recorder.observe.operations import Operations
from graphlab.recorder.observe.optimizers import Steps
from graphlab.recorder.observe.repeats import Repeats
from graphlab.recorder.observe.training.broadcasts import Broadcasts
from graphlab.recorder.observe.training.observer import Training
from graphlab.recorder.observe.writes import Writes
from graphlab.recorder.questions.scene import Knowledge
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.storages import Watches


class Recorder:
    """Only the code that starts a recording, or installs its patches, holds the whole of this."""

    def __init__(self, *, after_the_fact: bool = False) -> None:
        self.guard = guard = Guard()
        self.listeners = Listeners()

        # What is known of the program
        self.leaves = leaves = Leaves()
        self.watches = watches = Watches()
        self.cuts = cuts = Cuts()
        self.sites = sites = Sites()
        self.graph = graph = Graph(sites, leaves, watches)
        self.names = names = Names(sites, leaves)
        assignments, grad_mode = Assignments(), GradMode(sites)
        running: list[Pass] = []

        # What observers share
        fast_path = FastPath(guard, graph, watches, cuts, assignments, running, self.listeners)
        self.writes = writes = Writes(names, leaves, watches, cuts, running)
        self.cutting = cutting = Cutting(sites, cuts, grad_mode, fast_path)
        checkpoints = Checkpoints(sites, graph, cuts)
        new_nodes = NewNodes(names, assignments, graph, cuts, fast_path, checkpoints, guard.notices)
        self.fast_path = fast_path

        self.training = training = Training(
            guard, sites, names, graph, cuts, fast_path, self.listeners
        )

        # An observer for each thing that a program does
        self.steps = Steps(names, leaves, watches, fast_path, writes)
        self.broadcasts = Broadcasts(sites)
        operations = Operations(
            names,
            graph,
            fast_path,
            writes,
            new_nodes,
            cutting,
            self.steps,
            training.finiteness.births,
            self.broadcasts,
            training.unused_graphs,
        )
        attributes = Attributes(names, leaves, watches, fast_path, writes, cutting, training.ledger)
        self._casts = attributes.casts
        self.compiled_calls = CompiledCalls(
            names, assignments, graph, watches, fast_path, writes, training.compiled_steps
        )
        known = Knowledge(
            sites,
            names,
            graph,
            cuts,
            grad_mode,
            attributes,
            checkpoints,
            training,
            self.compiled_calls,
        )
        self.errors = Errors(known, fast_path, self.listeners, after_the_fact)
        self.backwards = Backwards(
            guard,
            sites,
            names,
            assignments,
            graph,
            watches,
            cuts,
            fast_path,
            self.errors,
            self.steps,
            training,
            running,
            self.listeners,
        )
        self.repeats = Repeats(self.backwards)
        self.custom_functions = CustomFunctions(
            names, grad_mode, fast_path, writes, checkpoints, operations, self.compiled_calls
        )

        shortcut = Shortcut(sites, names, cuts, fast_path, training.unused_graphs)
        self.mode = Mode(
            guard, shortcut, operations, attributes, grad_mode, self.steps, self.errors
        )
        self.recorded_steps = RecordedSteps(
            guard,
            sites,
            self.mode,
            self.steps,
            self.compiled_calls,
            training.ledger,
            training.sampler,
        )
        guard.dispensable = (
            classify,
            shortcut.take,
            operations.before,
            operations.after,
            grad_mode.note,
            self.custom_functions.before,
            self.custom_functions.after,
            self.errors.in_call,
            self.errors.uncaught,
        )
        guard.unhurried = {
            shortcut.take,
            operations.after,
            grad_mode.note,
            self.steps.note_versions,
            self.recorded_steps.step,
            self.recorded_steps.zero_grad,
            self.repeats.begin,
            self.repeats.finish,
        }

    def close(self) -> None:
        """Let go of every weak reference to the program's tensors."""
        with self.guard.lock:
            self.guard.active = False
            self.broadcasts.squares.clear()
            for table in (self.graph, self.watches, self.leaves, self.cuts, self.training):
                table.clear()
            self._casts.clear()
