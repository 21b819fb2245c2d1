"""Real processes that start at once: they are forked from one that has done the imports."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.scale.jobs"])
# Only so that a hang fails the test.
_PATIENCE = 600


def launch(count, function, *arguments):
    """What `function` returns or raises in each process, or the exit code of one that died."""
    with tempfile.TemporaryDirectory() as folder, _meeting_point(count) as variables:
        paths = [Path(folder, str(rank)) for rank in range(count)]
        processes = [
            _CONTEXT.Process(
                target=_run,
                args=(
                    {**os.environ, **variables, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                    path,
                    function,
                    arguments,
                ),
            )
            for rank, path in enumerate(paths)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(_PATIENCE)
                assert process.exitcode is not None, "A process hangs."
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
        return [
            pickle.loads(path.read_bytes()) if path.exists() else process.exitcode
            for process, path in zip(processes, paths, strict=True)
        ]


def succeeded(results):
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


@contextmanager
def _meeting_point(count):
    """As torchrun's agent does, but listening on the loopback address alone."""
    if count == 1:
        yield {}
        return
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    yield {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name[:2] == "lo"),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }


def _run(variables, path, function, arguments):
    os.environ.update(variables, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    # What a killed process leaves behind goes with the test's folder.
    tempfile.tempdir = str(path.parent)
    torch.set_num_threads(1)
    try:
        result = function(*arguments)
    except Exception as error:
        error.add_note(traceback.format_exc())
        result = error
    path.write_bytes(pickle.dumps(result))
