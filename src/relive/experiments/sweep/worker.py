"""One run of a sweep, in a process of its own: python -m relive.experiments.sweep.worker FOLDER NAME.

Its standard input is a pipe from the sweep, which never writes to it. The pipe closes when the sweep asks the run to
stop or is itself killed, on any system, and the run then saves and ends.
"""

import os
import signal
import sys
import threading
import time

GRACE_SECONDS = 60  # to save in; an environment that hangs gets no longer
MISTAKE_STATUS, STOPPED_STATUS = 2, 75


def _stop_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(STOPPED_STATUS)


def _watch_the_sweep() -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # until training takes it: the sweep hears Ctrl-C too, and passes it on
    # On a copy, since the user's code may read standard input, and Windows stalls imports while a thread does.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_stop_when_closed, args=(pipe,), daemon=True).start()


def main(path: str, name: str) -> int:
    _watch_the_sweep()
    from relive.api.train import resume, train
    from relive.core.errors import ReliveError
    from relive.reporting.sweep_index import SweepFolder

    sweep = SweepFolder(path)
    run = sweep.run(name)
    try:
        if run.is_run:
            resume(run.shown)
        else:
            train(out=run.shown, **sweep.read_plan().settings(name))
        sweep.note_end(name)
    except ReliveError as error:
        print(f"Error: {error}", file=sys.stderr)
        return MISTAKE_STATUS
    except KeyboardInterrupt:
        return STOPPED_STATUS
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
