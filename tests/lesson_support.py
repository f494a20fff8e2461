"""Running a lesson's variant no more often than a test needs."""

from dataclasses import replace
from functools import cache

from graphlab import lessons
from graphlab.api.recording import Recording
from graphlab.teaching.calls import call_step


@cache
def measurement_of(name, variant, device):
    """The measurement that all tests share. One that changes a lesson must make its own."""
    return lessons.get(name).measure(variant, device)


def trace_of(name, variant, device=None):
    """What `measure(within=...)` records, without the second call and the references."""
    lesson, recording = lessons.get(name), Recording()
    task = replace(lesson.task(lesson[variant], device), times=1)
    call_step(lesson[variant].step, task, recording)
    return recording.trace
