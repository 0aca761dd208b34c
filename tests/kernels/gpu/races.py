"""Finds, under Triton's interpreter, the races and stray accesses that it would hide.

It runs a launch's programs one by one, and a GPU runs them at once. So none may touch a byte that another
of its launch stores, unless both do so atomically. Races between the warps of one program are not seen.
"""

import numpy as np

GIVEN_ADDRESSES = ("_unpack",)
"""Kernels that read their pointers from a table."""


class Accesses:
    """Of one launch: (program, addresses, bytes at each), by kind."""

    def __init__(self, kernel, arguments):
        self.kernel, self.load, self.store, self.atomic = kernel, [], [], []
        self._storages = dict(_storages(arguments.items()))

    def check(self):
        loads, stores, atomics = (_columns(each) for each in (self.load, self.store, self.atomic))
        for _, start, end in (loads, stores, atomics) if self.kernel not in GIVEN_ADDRESSES else ():
            inside = np.any([self._within(name, start, end) for name in self._storages], axis=0)
            assert inside.all(), f"{self.kernel} reaches outside the tensors that it is given"
        for written, others in (stores, stores), (stores, loads), (stores, atomics), (atomics, loads):
            self._check_apart(written, others)

    def _within(self, name, start, end):
        first = self._storages[name].data_ptr()
        return (start >= first) & (end <= first + self._storages[name].nbytes())

    def _check_apart(self, written, others):
        """Each access is compared with the writes on either side of it, in order of address."""
        if not written.size:
            return
        writer, first, last = written[:, written[1].argsort()]
        program, start, end = others
        for at in np.searchsorted(last, start, "right"), np.searchsorted(first, end) - 1:
            at = at.clip(0, len(writer) - 1)
            for index in np.flatnonzero((first[at] < end) & (start < last[at]) & (writer[at] != program))[:1]:
                names = [name for name in self._storages if self._within(name, start[index], end[index])]
                raise AssertionError(f"two programs of {self.kernel} race on {names or 'an address'}")


def _storages(arguments):
    for name, value in arguments:
        if isinstance(value, tuple):
            yield from _storages((f"{name}[{index}]", each) for index, each in enumerate(value))
        elif hasattr(tensor := getattr(value, "base", value), "untyped_storage"):  # a descriptor has a base
            yield name, tensor.untyped_storage()


def _columns(accesses):
    """[3, accesses]: the program, the first byte and the end."""
    if not accesses:
        return np.zeros((3, 0), np.int64)
    programs, addresses, sizes = zip(*accesses, strict=True)
    counts, start = list(map(len, addresses)), np.concatenate(addresses).astype(np.int64)
    return np.stack([np.repeat(programs, counts), start, start + np.repeat(sizes, counts)])


def watch_launches(monkeypatch):
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    launch, running = GridExecutor.__call__, []

    def watched_launch(self, *args, **options):
        running[:] = [Accesses(self.fn.__name__, dict(zip(self.arg_names, args, strict=False)) | options)]
        launch(self, *args, **options)
        running.pop().check()

    def watch(method, kind, pointer_at, mask_at):
        access = getattr(InterpreterBuilder, method)

        def watched(self, *args, **options):
            pointer, (x, y, z) = args[pointer_at], self.grid_idx
            addresses = pointer.data[np.broadcast_to(args[mask_at].data, pointer.data.shape).astype(bool)]
            size = max(pointer.get_element_ty().primitive_bitwidth // 8, 1)
            getattr(running[0], kind).append((x << 32 | y << 16 | z, addresses, size))
            return access(self, *args, **options)

        monkeypatch.setattr(InterpreterBuilder, method, watched)

    monkeypatch.setattr(GridExecutor, "__call__", watched_launch)
    watch("create_masked_load", "load", 0, 1)
    watch("create_masked_store", "store", 0, 2)
    watch("create_atomic_rmw", "atomic", 1, 3)
