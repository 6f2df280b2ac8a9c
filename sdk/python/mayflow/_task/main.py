"""A task's process. It runs the attempts of one job, of any of its stages, one after another."""

import faulthandler
import gc
import io
import json
import os
import sys
from functools import partial
from typing import Any, NoReturn

from . import attempts, batches, context, program
from .channel import Channel

OBJECTS_BETWEEN_COLLECTIONS = 20_000


def main() -> None:
    shipped = os.path.dirname(sys.path[0])
    if host := os.environ.get(context.HOST_VARIABLE):
        _hand_over(host, shipped)
    # The socket moves out of standard input, where a function or its children could read it.
    channel = Channel(os.dup(0), _leave)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.path[1:1] = [os.path.join(shipped, "modules"), os.path.join(shipped, "packages")]
    _tune_interpreter()
    sys.breakpointhook = lambda *_, **__: _stop(channel)
    cpu_seconds = 0.0
    frozen_modules = len(sys.modules)
    while True:
        kind, body = channel.receive()
        if kind != b"S":
            # It is input that the last attempt did not want.
            continue
        order = json.loads(body)
        if context.running is not None and context.running.broadcasts not in ("", order["broadcasts"]):
            batches.forget_broadcasts()
        task = context.Task(os.path.dirname(shipped), order, channel)
        kind, report = attempts.run(task, order, partial(_load, shipped, order, channel))
        if breakpoints := sys.modules.get(f"{__package__}.breakpoints"):
            breakpoints.end_session()
        spent = attempts.cpu_seconds() - cpu_seconds
        cpu_seconds += spent
        channel.send_json(kind, {**report, "cpu_ms": round(spent * 1000)})
        # After a failure the engine ends this process. Ending it here could pass for a crash.
        while kind == b"X":
            channel.receive()
        task.feed = None
        task.kept.clear()
        program.unload()
        # A library such as pandas is here to stay, and would slow each later search for cycles.
        if len(sys.modules) > frozen_modules:
            frozen_modules = len(sys.modules)
            gc.freeze()


def _tune_interpreter() -> None:
    # What was printed just before a crash must not be lost, and nothing that is printed may fail the task.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # The frames of C would push those of Python out of the end of the log, which an error quotes.
    faulthandler.enable(**({"c_stack": False} if sys.version_info >= (3, 14) else {}))
    # Each batch is thousands of new objects, and by default every 700 start a search for cycles.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def _load(shipped: str, order: dict[str, Any], channel: Channel) -> tuple[program.Program, Any]:
    loaded, watch = program.load(program.path_in(shipped, order["stage"]), order["maps"])
    if "pdb" in sys.modules:
        sys.modules["pdb"].set_trace = lambda *_, **__: _stop(channel)  # type: ignore[attr-defined]
    return loaded, watch.finish


def _hand_over(host: str, shipped: str) -> NoReturn:
    """Gives the channel to a client that runs its functions itself, and stays for the engine to watch and to end."""
    import socket

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(host)
        socket.send_fds(connection, [b"\0"], [0])
        connection.sendall(json.dumps([shipped, dict(os.environ)]).encode() + b"\n")
        connection.recv(1)
    _leave()


def _leave() -> NoReturn:
    """There is nobody left to tell anything."""
    os._exit(0)


def _stop(channel: Channel) -> None:
    # The debugger takes long to import.
    from . import breakpoints

    breakpoints.stop_at(sys._getframe(2), channel)
