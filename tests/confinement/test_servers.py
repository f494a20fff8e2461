"""A trial files nothing with a server, and what it was refused is not held against it."""

import http.client

import pytest
from confinement_support import Server

from graphlab.cli import main
from graphlab.gradients.runs import Settings
from graphlab.programs import Function


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.mark.parametrize(
    "line",
    [
        "urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open('http://localhost:{0.port}', b'run', 9)",  # noqa: E501
        "asyncio.run(asyncio.open_connection('127.0.0.1', {0.port}))",
        "with socket.socket(type=socket.SOCK_DGRAM) as s: s.sendto(b'x', ('127.0.0.1', {0.datagram_port}))",  # noqa: E501
        "subprocess.check_call([sys.executable, '-c', 'import socket as s; s.socket().connect((\"127.0.0.1\", {0.port}))'])",  # noqa: E501
    ],
    ids=["http", "asyncio", "datagram", "child"],
)
def test_no_server_is_reached_and_the_line_is_named(trial, server, line):
    run = trial(f"import asyncio, socket, subprocess, sys, urllib.request\n{line.format(server)}")
    assert not server.was_reached() and run.error is None
    assert run.final_refusal.place.line == 2


def test_a_native_client_reaches_no_server(trial, server):
    trial(f"""
        import time, zmq
        with zmq.Context() as context, context.socket(zmq.PUSH) as client:
            client.connect("tcp://127.0.0.1:{server.port}")
            time.sleep(0.1)
    """)
    assert not server.was_reached()


def test_a_program_that_waits_for_its_server_is_ended(trial, server):
    run = trial(f"""
        import contextlib, socket
        while True:
            with contextlib.suppress(Exception), socket.socket() as client:
                client.connect(("127.0.0.1", {server.port}))
    """)
    assert run.error is None and run.final_refusal.place.line == 4


def test_a_program_that_reports_each_step_in_vain_goes_on(trial, server):
    run = trial(f"""
        import contextlib, socket, torch
        for _ in range(40):
            torch.ones(1, requires_grad=True).exp()
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", {server.port}))
    """)
    assert [each.is_final for each in run.refusals] == [False]


def test_a_command_that_would_fail_anyway_is_the_programs_error(trial):
    run = trial("import subprocess\nsubprocess.check_output('grep absent log.txt', shell=True)")
    assert "CalledProcessError" in run.error and not run.refusals


def test_a_trial_reaches_its_own_workers_and_a_process_group_of_one(trial):
    run = trial("""
        import multiprocessing, socket, torch.distributed as dist
        with multiprocessing.Manager() as manager:
            assert manager.list([1]).pop() == 1
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
        dist.init_process_group("gloo", address, rank=0, world_size=1)
        dist.destroy_process_group()
    """)
    assert (run.error, run.refusals) == (None, [])


def test_a_connection_that_was_open_carries_nothing_and_works_afterwards(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.connect()
    with server.stream.accept()[0] as accepted:
        assert Function(lambda: connection.send(b"trial")).run(Settings()).final_refusal
        connection.send(b"real")
        connection.close()
        assert accepted.recv(99) == b"real"


def test_a_refusal_hides_no_error_of_the_program(trial, server):
    run = trial(f"""
        import socket
        try:
            undefined
        finally:
            socket.create_connection(("127.0.0.1", {server.port}))
    """)
    assert run.error.startswith("NameError") and run.error_place.line == 3
    assert [(each.place.line, each.is_final) for each in run.refusals] == [(5, False)]


TRAIN = """
report = lambda: __import__("socket").create_connection(("127.0.0.1", {port})).close()
net = nn.Linear(2, 1)
opt = torch.optim.SGD(net.parameters())
{first}
for _ in range(3):
    y = net(torch.ones(2)).exp()
    y += 1
    opt.zero_grad()
    y.backward()
    opt.step()
report()
"""


def test_a_patch_is_not_blamed_for_a_refusal(write_program, server, capsys):
    script = write_program(TRAIN.format(port=server.port, first=""))
    assert main(["fix", str(script)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "+ y = y + 1" in printed and "Compared over 3 steps" in printed
    assert f"ended at train.py:2. A trial run may not connect to 127.0.0.1:{server.port}" in printed
    assert not server.was_reached()


def test_a_few_steps_before_a_refusal_are_the_same_only_if_no_more_were_asked_for(
    write_program, server, capsys
):
    script = str(write_program(TRAIN.format(port=server.port, first="").replace("y += 1", "")))
    assert main(["diff", script, script]) == 2
    assert "ended after step 3" in capsys.readouterr().out
    assert main(["diff", "--steps", "3", script, script]) == 0


def test_a_program_that_needs_its_server_is_mended_with_the_option_that_is_advised(
    write_program, server, capsys
):
    script = str(write_program(TRAIN.format(port=server.port, first="report()")))
    assert main(["fix", script]) == 1 and main(["diff", script, script]) == 2
    printed = capsys.readouterr().out
    assert printed.count("add --unconfined") == 2 and not server.was_reached()
    assert main(["fix", "--unconfined", script]) == 0 and server.was_reached()
    assert "No file was changed" not in capsys.readouterr().out
