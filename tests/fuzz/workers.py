"""Running checks in other processes, so that one that crashes or hangs costs only its own seed."""

import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import signal
import traceback
from typing import NamedTuple


class Outcome(NamedTuple):
    task: object
    value: object
    failure: str | None


def _serve(function, pipe, patience):
    gc.set_threshold(50_000)
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    while (task := pipe.recv()) is not None:
        signal.alarm(patience)
        try:
            outcome = Outcome(task, function(task), None)
        except Exception as error:
            outcome = Outcome(task, None, "".join(traceback.format_exception(error, limit=-4)))
        signal.alarm(0)
        pipe.send(outcome)


class _Worker:
    def __init__(self, function, patience):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, theirs, patience), daemon=True)
        self.process.start()
        theirs.close()

    def ending(self):
        self.process.join()
        code = self.process.exitcode
        if code == -signal.SIGALRM:
            return "hung"
        return f"crashed with {signal.Signals(-code).name if code < 0 else f'status {code}'}"


def outcomes(function, tasks, processes, patience=300):
    """Yield the Outcome of `function(task)` for each task, as they end. One may take `patience` seconds."""
    waiting, busy = list(tasks)[::-1], {}

    def assign(worker):
        if waiting:
            worker = worker or _Worker(function, patience)
            busy[worker.pipe] = worker, waiting[-1]
            worker.pipe.send(waiting.pop())
        elif worker:
            worker.pipe.send(None)
            worker.process.join()

    for _ in range(processes):
        assign(None)
    while busy:
        for pipe in multiprocessing.connection.wait(list(busy)):
            worker, task = busy.pop(pipe)
            try:
                outcome = pipe.recv()
            except (EOFError, ConnectionError):
                worker, outcome = None, Outcome(task, None, worker.ending())
            assign(worker)
            yield outcome
