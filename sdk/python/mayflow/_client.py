"""Where jobs run, and what they take with them."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextvars import Context, ContextVar
from pathlib import Path
from types import TracebackType

from ._connection import Connection
from ._errors import Error, JobFailed
from ._job import Job
from ._options import PathLike, as_settings, as_strings, as_variables, positive
from ._shipping import interpreters, script
from ._shipping.assignments import Environments
from ._shipping.interpreters import Python
from ._task import context

# The clients that are open, the newest last, and those that this thread or asyncio task has made or entered.
_open: list["Client"] = []
_own: ContextVar[tuple["Client", ...]] = ContextVar("clients", default=())
_making_default = threading.Lock()


class Client:
    """A connection to a cluster, or an embedded cluster of its own.

    Actions use the newest open client of their thread, or else of the main thread. If there is none, one is made from
    the `MAYFLOW_` variables.

        with mayflow.Client(store="s3://bucket/mayflow", requirements=["ua-parser"]):
            print(mayflow.read_text("s3://logs/").count())

    Args:
        store: Where state lives. With an `s3://` URL, jobs go to that store's cluster. With a folder or with none,
            they run on this machine.
        settings: Any of Mayflow's settings, for every job.
        requirements: Packages for the workers, or the path of a `requirements.txt`. By default, the `dependencies`
            of the script's PEP 723 block.
        files: Files and folders that tasks find with `side_file`, as `PATH` or `PATH#NAME`.
        modules: Modules to ship that would not be found, since they are installed or are imported by `importlib`.
        env: Variables for tasks. They are stored with the job. `TZ` is `UTC` unless it is given here.
        secrets: For each name that tasks give to `secret`, an ARN in Secrets Manager or SSM, or a path on the workers.
        nats: The cluster's NATS URL, with which the client learns sooner that a job has ended.
        platform: `linux-x86_64` or `linux-aarch64`, if the workers have both or none is running.
        slots: How many tasks the embedded cluster runs at once. By default, one for each core.
        local: Whether to run on this machine, whatever the variables say.
        progress: Whether to show progress in a terminal or a notebook.
        in_process: For tests: whether functions run in this interpreter, one task at a time, so that mocks and
            coverage work. It implies `local`.
    """

    __module__ = "mayflow"

    def __init__(
        self,
        store: PathLike | None = None,
        settings: Mapping[str, object] | None = None,
        requirements: Iterable[str] | PathLike | None = None,
        *,
        files: Iterable[PathLike] | PathLike = (),
        modules: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, PathLike] | None = None,
        nats: str | None = None,
        platform: str | None = None,
        slots: int | None = None,
        local: bool = False,
        progress: bool = True,
        in_process: bool = False,
    ) -> None:
        if context.running is not None:
            raise Error('a task cannot start jobs. Put the code that does under `if __name__ == "__main__":`')
        self._settings = as_settings(settings)
        if secrets:
            self._settings["mayflow.secrets"] = ",".join(f"{name}={source}" for name, source in secrets.items())
        self._env = as_variables(env or {})
        self._requirements = _listed(requirements)
        self._files = [file if "://" in file else os.path.abspath(file) for file in as_strings(files)]
        self._modules = as_strings(modules)
        self._platform = platform
        # The jobs that `wait=False` returned.
        self._unwaited: list[Job] = []
        slots = 1 if in_process else slots
        arguments = ["--local"] if local or in_process else []
        arguments += [f"--store={os.fspath(store)}"] if store is not None else []
        arguments += [f"--slots={positive('slots', slots)}"] if slots is not None else []
        # A URL may hold a password, which a command line would show to everyone.
        self._connection = Connection(arguments, {"MAYFLOW_NATS": nats} if nats else {}, progress, in_process)
        self._inherited = dict(os.environ)
        self._secrets = set(secrets or ())
        # None for the one that was made for want of any.
        self._thread: threading.Thread | None = threading.current_thread()
        self._is_entered = False
        _open.append(self)
        self._become_current()
        try:
            description = self._connection.call("describe")
        except BaseException:
            self._end()
            raise
        self._store: str = description["store"]
        self._is_embedded: bool = description["is_embedded"]
        # None for a cluster, whose workers come and go.
        self._slots: int | None = description["slots"]
        self._connection.shows_prints = self._is_embedded

    @property
    def is_embedded(self) -> bool:
        """Whether jobs run on this machine, and so end when the client does."""
        return self._is_embedded

    def job(self, job_id: str) -> Job:
        """Attaches to a job of this store, whoever submitted it."""
        return Job(self._connection, self._connection.call("status", job=job_id)["id"])

    def close(self) -> None:
        """Deletes what was persisted. On the embedded cluster it first waits for jobs, which would end with it."""
        failures = []
        try:
            while self in _open and self.is_embedded and self._unwaited:
                job = self._unwaited.pop(0)
                try:
                    if job._is_wanted:
                        job.wait()
                except JobFailed as failure:
                    failures.append(failure)
        finally:
            self._end()
        if failures:
            raise JobFailed("\n".join(map(str, failures)), failures[0].job_id)

    def __enter__(self) -> "Client":
        self._is_entered = True
        self._become_current()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._end()

    def __repr__(self) -> str:
        return f"<mayflow.Client of {self._store}>"

    def __reduce__(self) -> str:
        raise TypeError("a Client cannot be used in a task")

    def _become_current(self) -> None:
        _own.set((*(client for client in _own.get() if client in _open and client is not self), self))

    def _end(self) -> None:
        if self in _open:
            _open.remove(self)
            self._connection.close()

    def _leave_running(self, job: Job) -> None:
        self._unwaited.append(job)
        while self._unwaited and not self._unwaited[0]._is_wanted:
            self._unwaited.pop(0)

    def _environments(self) -> Environments:
        first = script.first_variables() or self._inherited
        # No task inherits its time zone.
        inherited = {**self._inherited, "TZ": first.get("TZ", "UTC")} if self.is_embedded else first
        return Environments(inherited, {*self._env, *self._secrets})

    def _python(self) -> tuple[Python, Path | None]:
        """The Python that a job needs of its workers, and the archive of the packages that it brings."""
        if self.is_embedded:
            python = interpreters.local()
        else:
            known = self._connection.call("pythons")
            python = interpreters.choose(known and [Python(**each) for each in known], self._platform)
        if self._requirements and not self._connection.host:
            from ._shipping.requirements import Requirements

            requirements = Requirements(self._requirements)
            if requirements and not (self.is_embedded and requirements.are_installed()):
                return python.for_wheels(), requirements.archive(python.for_wheels(), self._connection.folder)
        return Python(python.version), None


def current() -> Client:
    if own := [client for client in _own.get() if client in _open]:
        return own[-1]
    with _making_default:
        if client := _of_another_thread() or next((client for client in _open[::-1] if client._thread is None), None):
            return client
        # In a context of its own, so that it is no more this thread's than any other's.
        client = Context().run(Client)
        client._thread = None
        return client


def _of_another_thread() -> Client | None:
    """A thread does not know which started it. That is taken to be the main one, or else the only one with a client."""
    main = threading.main_thread()
    newest = {client._thread: client for client in list(_open) if client._thread is not None}
    if client := newest.get(threading.current_thread()) or newest.get(main):
        return client
    others = [client for client in newest.values() if threading.current_thread() is not main or not client._is_entered]
    if len(others) > 1:
        raise Error(
            "several threads have a Client, and this one has none. Give it its own, or run its function with "
            "`contextvars.copy_context().run` from the thread whose client it should use"
        )
    return others[0] if others else None


def _listed(requirements: Iterable[str] | PathLike | None) -> list[str]:
    if requirements is None:
        return script.dependencies()
    if not isinstance(requirements, str | os.PathLike):
        return as_strings(requirements)
    if not os.path.isfile(requirements):
        raise Error(f"there is no file {requirements}. Give `requirements` a list, or the path of a requirements.txt")
    lines = Path(requirements).read_text(encoding="utf-8-sig").splitlines()
    return [text for line in lines if (text := f" {line}".partition(" #")[0].strip())]


@atexit.register
def _close_all() -> None:
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    failures = []
    while _open:
        try:
            _open[-1]._end() if has_crashed else _open[-1].close()
        except Error as error:
            failures.append(error)
    for failure in failures:
        print(f"mayflow.{type(failure).__name__}: {failure}", file=sys.stderr)
    if failures:
        # An exception here would be printed, and the script would still end with status 0.
        sys.stdout.flush()
        os._exit(1)


def _disown_all() -> None:
    while _open:
        _open.pop()._connection.disown()


os.register_at_fork(after_in_child=_disown_all)
