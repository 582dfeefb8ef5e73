"""A process that holds the models and works on files, so that a native crash costs one file and not the batch."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from r3dg.errors import R3DGError
from r3dg.pipeline.consumer import Engine, Outcome, Setup
from r3dg.pipeline.jobs import Job
from r3dg.runtime import progress

CUDA_GROUP = 32  # files that a worker with a GPU takes at once


class WorkerDied(Exception):
    pass


def work_on(engine: Engine, jobs: Sequence[Job]) -> list[Outcome]:
    """Side by side, which lets a GPU batch across files."""
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: engine.finished(job) or engine.work(job), jobs))


class LocalWorker:
    """The parent's end. The process starts when first needed, and again after it has died.

    It is a plain subprocess because multiprocessing would run the user's script again in the child.
    """

    def __init__(self, setup: Setup, share: int, group: int) -> None:
        self.greeting, self.group = (setup, share, progress.log.getEffectiveLevel()), group
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        messages: list[object] = [(Path.cwd(), jobs)]
        if self.process is None:
            root = str(Path(__file__).parents[3])
            start = f"import sys; sys.path.append({root!r}); from r3dg.pipeline.executors.local import serve; serve()"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", start],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={"OPENBLAS_NUM_THREADS": "1"} | os.environ,
                start_new_session=True,
            )
            messages.insert(0, self.greeting)
        process = self.process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(b"".join(map(pickle.dumps, messages)))
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            self.close()
            raise WorkerDied(f"exit status {process.returncode}") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def serve() -> None:
    """The child's end."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    inbox: SimpleQueue = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError), os.fdopen(os.dup(0), "rb") as requests:
            while True:
                inbox.put(pickle.load(requests))
        os._exit(0)  # the parent is gone, however it went

    Thread(target=listen, daemon=True).start()
    setup, share, level = inbox.get()
    progress.bars_allowed = False
    progress.log.addHandler(progress.Notices())
    progress.log.setLevel(level)
    engine = Engine(setup, share)
    while True:
        folder, jobs = inbox.get()
        os.chdir(folder)
        try:
            answer: object = work_on(engine, jobs)
        except (R3DGError, OSError) as error:  # a model or the disk: every other file would fail too
            answer = error
        pickle.dump(answer, answers)
        answers.flush()
