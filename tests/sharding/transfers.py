"""Checks of large messages, and of threads, which each rank runs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import tracejit
from tracejit.errors import RankMismatchError
from tracejit.runtime.mpi import ranks, transfers
from tracejit.sharding import NamedSharding, PartitionSpec, relayout

LIMIT = 64


class SmallCounts:
    """A communicator that takes no buffer above the limit, and so no such count or displacement."""

    def __init__(self, group):
        self.group, self.rank = group, group.rank

    def __getattr__(self, name):
        def call(*args):
            buffers = [x[0] if isinstance(x, list) else x for x in args]
            assert all(x.nbytes <= LIMIT for x in buffers if isinstance(x, np.ndarray)), name
            return getattr(self.group, name)(*args)

        return call


def check_large_messages_are_divided(mesh):
    job = ranks.world()
    everyone, group = tuple(range(job.size)), SmallCounts(job.everyone)
    run = lambda kind, x, sent, received: transfers.Transfer(kind, (), everyone, sent, received)(x)[0]
    same = np.testing.assert_array_equal
    with (
        mock.patch.object(transfers, "MAX_MESSAGE_BYTES", LIMIT),
        mock.patch.object(job, "group", lambda _: group),
    ):
        for dtype, size in [(np.complex128, 11), (np.int8, 150), (np.float32, 1)]:
            values = lambda rank, count: (np.arange(count) % 17 + rank).astype(dtype)  # noqa: B023
            counts = tuple(size * rank for rank in everyone)  # so that only some parts are too large
            whole, start = sum(counts), sum(counts[: job.rank])
            x, total = values(job.rank, whole), sum(values(rank, whole) for rank in everyone)
            mine = counts[job.rank]
            same(run("all_reduce", x, (whole,), (whole,)), total)
            same(run("reduce_scatter", x, counts, (mine,)), total[start : start + mine])
            same(
                run("all_gather", x[:mine], (mine,), counts), np.concatenate([*map(values, everyone, counts)])
            )
            arriving = np.concatenate([values(rank, whole)[start : start + mine] for rank in everyone])
            for kind in ("all_to_all", "exchange"):
                same(run(kind, x, counts, (mine,) * job.size), arriving)


def check_threads_do_not_mix_their_sums(mesh):
    arrays = [relayout(np.full(6, n), NamedSharding(mesh, PartitionSpec("x"))) for n in (1, 100)]

    def sums(names, first):
        """Two live threads take turns, and `first` starts. None stands for a refusal."""
        results, done, both = [0, 0], threading.Event(), threading.Barrier(2)

        def work(number):
            both.wait()
            if number != first:
                done.wait()
            try:
                results[number] = int(arrays[number].sum())
            except RankMismatchError as error:
                assert "threads" in str(error)
                results[number] = None
            done.set()

        if names is None:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(work, range(2)))
            return results
        threads = [threading.Thread(target=work, args=(n,), name=name) for n, name in enumerate(names)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        return results

    by_rank = tracejit.process_index() % 2
    assert sums(("train", "test"), 0) == [6, 600]
    for names in [("train", "test"), (None, None), ("same", "same"), None]:
        assert sums(names, by_rank) == [None, None], names
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: int((2 * arrays[1]).sum())).result() == 1200
        assert pool.submit(np.asarray, arrays[0]).result().sum() == 6
    assert int(arrays[0].sum()) == 6


def check_threads_that_start_in_another_order_are_refused(mesh):
    ones = relayout(np.ones(6), PartitionSpec("x"))
    arrays = [ones, 100 * ones]
    for x in arrays[:: -1 if tracejit.process_index() else 1]:
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(x.sum).exception(), RankMismatchError)


def check_a_whole_array_is_contiguous(mesh):
    x = np.arange(12).reshape(3, 4)
    whole = tracejit.device_get(relayout(x, PartitionSpec("x")).T)
    assert whole.flags.c_contiguous and whole.tobytes() == x.T.tobytes()


def check_no_result_aliases_numpy_memory(mesh):
    x = np.ones((6, 2))
    results = [
        relayout(x, PartitionSpec("x")),
        relayout(x, PartitionSpec()),
        relayout(x.T, PartitionSpec(None, "x")),
    ]
    for spec in (PartitionSpec("x"), PartitionSpec()):
        results.append(tracejit.shard_map(lambda x: x, in_specs=spec, out_specs=spec)(x))
    x[...] = 2
    assert all((np.asarray(y) == 1).all() for y in results)
