"""Keeping a trial from every server that it did not start, and switching the usual loggers off."""

from __future__ import annotations

import errno
import os
import socket
import sys
from typing import Any

from graphlab.programs.confinement.diversions import Detours, caller, muted
from graphlab.programs.confinement.trial import Trial

# For a process of the trial's own, as libraries read them once and for good.
OFFLINE = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_TRACKING_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "HF_HUB_OFFLINE": "1",
}
_LOOPBACK = ("", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_NATIVE_CLIENTS = ("psycopg2:connect", "grpc:insecure_channel", "grpc:secure_channel")
_WANDB_DEEDS = ("log", "log_artifact", "log_model", "save", "alert", "watch", "finish")


def detours(trial: Trial) -> Detours:
    guard = _Guard(trial)

    def refuse_client(function: Any, *_: Any, **__: Any) -> None:
        raise trial.refuse(f"connect to a server with {function.__module__}", errno.ECONNREFUSED)

    def refuse_store(*_: Any, **__: Any) -> None:
        raise trial.refuse("connect to a TCPStore", errno.ECONNREFUSED)

    return {
        "socket:socket.bind": guard.bind,
        "socket:socket.connect": guard.address_last,
        "socket:socket.connect_ex": guard.connect_ex,
        "socket:socket.sendto": guard.address_last,
        "socket:socket.sendmsg": guard.sendmsg,
        "socket:socket.send": guard.send,
        "socket:socket.sendall": guard.send,
        "ssl:SSLSocket.send": guard.send,
        "ssl:SSLSocket.write": guard.send,
        "_socket:getaddrinfo": guard.look_up,
        "_socket:gethostbyname": guard.look_up,
        **({} if trial.way == "namespaces" else dict.fromkeys(_NATIVE_CLIENTS, refuse_client)),
        # Under Landlock it would try for half an hour to reach even its own server.
        **(
            {"torch:distributed.TCPStore.__init__": refuse_store} if trial.way == "landlock" else {}
        ),
        "zmq:Socket.connect": guard.connect_zmq,
        "torch.distributed.rendezvous:_create_c10d_store": _store_for_one,
        "wandb:init": lambda init, *args, **options: init(*args, **options | {"mode": "disabled"}),
        **{f"wandb:{deed}": muted for deed in _WANDB_DEEDS},
        **{f"wandb:sdk.wandb_run.Run.{deed}": muted for deed in _WANDB_DEEDS},
    }


class _Guard:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._ports = trial.folder / "bound"  # on disk, so that workers know them too
        self._local = (*_LOOPBACK, socket.gethostname())

    def bind(self, bind: Any, sock: socket.socket, address: Any) -> None:
        if not isinstance(address, tuple) and not self._is_own(address):
            raise self._trial.refuse(f"make the socket {address!s}")
        bind(sock, address)
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            (self._ports / f"{sock.type}-{sock.getsockname()[1]}").touch()

    def address_last(self, method: Any, sock: socket.socket, *args: Any) -> Any:
        self._check(sock, args[-1])
        return method(sock, *args)

    def connect_ex(self, connect: Any, sock: socket.socket, address: Any) -> Any:
        """Programs look for a free port with it, which is no attempt to reach a server."""
        return connect(sock, address) if self._may_reach(sock, address) else errno.ECONNREFUSED

    def connect_zmq(self, connect: Any, sock: Any, address: str) -> Any:
        """A kernel sends what the trial prints through such sockets."""
        is_kernels = caller().f_globals.get("__name__", "").startswith("ipykernel")
        if not (is_kernels or address.startswith("inproc:") or self._trial.way == "namespaces"):
            raise self._trial.refuse(f"connect to {address}", errno.ECONNREFUSED)
        return connect(sock, address)

    def sendmsg(self, sendmsg: Any, sock: socket.socket, *args: Any) -> Any:
        return (self.address_last if len(args) > 3 else self.send)(sendmsg, sock, *args)

    def send(self, send: Any, sock: socket.socket, *args: Any, **options: Any) -> Any:
        """The connection may be older than the trial, as those that a `Session` keeps are."""
        peer, own = sock.getpeername(), sock.getsockname()
        if peer and not (own and self._may_reach(sock, own)):
            self._check(sock, peer)
        return send(sock, *args, **options)

    def look_up(self, function: Any, host: Any, *args: Any, **options: Any) -> Any:
        if host is not None and os.fsdecode(host) not in self._local:
            raise self._trial.refuse(f"connect to {os.fsdecode(host)}", errno.ECONNREFUSED)
        return function(host, *args, **options)

    def _check(self, sock: socket.socket, address: Any) -> None:
        if not self._may_reach(sock, address):
            name = ":".join(map(str, address[:2])) if isinstance(address, tuple) else address
            raise self._trial.refuse(f"connect to {name!s}", errno.ECONNREFUSED)

    def _may_reach(self, sock: socket.socket, address: Any) -> bool:
        if not isinstance(address, tuple):
            return self._is_own(address)
        if address[0] not in self._local:
            return False
        if self._trial.way == "namespaces":
            return _is_taken(sock, address)  # by native code or a child, perhaps
        return (self._ports / f"{sock.type}-{address[1]}").exists()

    def _is_own(self, path: Any) -> bool:
        shared = tuple(folder + os.sep for folder in self._trial.shared)
        name = os.fsdecode(path).replace("\0", "@")
        return self._trial.way == "namespaces" or os.path.realpath(name).startswith(shared)


def _is_taken(sock: socket.socket, address: Any) -> bool:
    probe = socket.SocketType(sock.family, sock.type)
    try:
        probe.bind(address)
    except OSError:
        return True
    finally:
        probe.close()
    return False


def _store_for_one(
    create: Any, host: str, port: int, rank: int, size: int, *args: Any, **options: Any
) -> Any:
    """A process group of one needs no server, and Landlock would not let it reach its own."""
    if size == 1:
        return sys.modules["torch.distributed"].HashStore()
    return create(host, port, rank, size, *args, **options)
