"""Draw a run's sections: here, or in other processes while the run goes on."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import dask

from xconnectome.engine.threads import n_threads, run_alone
from xconnectome.report.manifest import Run

if TYPE_CHECKING:
    from xconnectome.report.section import Section

#: The module and function of each kind of section. They load matplotlib, and so are loaded late.
_MAKERS = {
    "cohort": ("cohort", "cohort_section"),
    "subnetworks": ("cohort", "subnetwork_section"),
    "subtypes": ("subtypes", "subtype_section"),
    "target": ("prediction", "target_section"),
}
_MOST_PROCESSES = 4

#: A kind of section, and what its function takes after the run.
Part = tuple[Any, ...]


class Drawing:
    """Sections that are begun as soon as their stores are there."""

    def __init__(self, pool: Executor | None = None) -> None:
        self._pool = pool
        self._begun: dict[Part, Future[Section]] = {}

    def begin(self, run: Run, *part: Any) -> None:
        """Have another process start on a section, if there is one to do so."""
        if self._pool and part not in self._begun:
            with suppress(BrokenExecutor):
                self._begun[part] = self._pool.submit(run_alone, _draw, run, *part)

    def sections(self, run: Run, parts: list[Part]) -> list["Section"]:
        """These sections, whether or not they have been begun."""
        for part in parts:
            self.begin(run, *part)
        return [self._section(run, part) for part in parts]

    def _section(self, run: Run, part: Part) -> "Section":
        if part in self._begun:
            with suppress(BrokenExecutor):  # a process was killed, as for lack of memory
                return self._begun[part].result()
        return _draw(run, *part)


@contextmanager
def in_background(wanted: bool = True, least: int = 1) -> Iterator[Drawing]:
    """A `Drawing` with a process for every other core, if that makes at `least` so many."""
    processes = min(n_threads() // 2, _MOST_PROCESSES)
    if not wanted or processes < least:
        yield Drawing()
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _serve)
    try:
        pool.submit(import_module, "nilearn.plotting")
        yield Drawing(pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _draw(run: Run, kind: str, *arguments: Any) -> "Section":
    module, function = _MAKERS[kind]
    return getattr(import_module(f"xconnectome.report.{module}"), function)(run, *arguments)


def _serve() -> None:
    """Leave the terminal and Ctrl-C to the run, and end when it does, however it ends."""
    dask.config.set({"xconnectome.progress": False})
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, args=[multiprocessing.parent_process()], daemon=True).start()
