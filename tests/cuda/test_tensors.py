"""Device tensors, streams, graphs and bound calls."""

import gc
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import pytest
from cuda_emulator import Emulator
from numpy.testing import assert_array_equal

import lect
import lect_cuda
import lect_nn_ops as nn
from lect import InputError, LectError
from lect.testing import available_targets, copy_from_target, copy_to_target, random_tensor
from lect_cuda import CudaTensor, discovery, interchange, to_device

X, BIAS = random_tensor((6, 20), "int32"), random_tensor((20,), "int32", seed=1)


def biased(x):
    return (x + BIAS).T[::2].max(0) + x.min()


@pytest.fixture
def executable(device):
    return lect.compile(lect.trace(biased, X), "cuda")


def address(tensor):
    return tensor.__cuda_array_interface__["data"][0]


def by_interface(tensor, offset=0, **changes):
    """Another library's view of a tensor, which has only the CUDA array interface."""
    interface = tensor.__cuda_array_interface__ | {"data": (address(tensor) + offset, False)}
    return types.SimpleNamespace(__cuda_array_interface__=interface | changes, owner=tensor)


class ByDlpack:
    """Likewise for DLPack, from before it had versions."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)


class EmulatedStream:
    def __cuda_stream__(self):
        return 0, id(self)


@pytest.fixture
def new_stream(device):
    if hasattr(device, "counts"):
        return EmulatedStream
    return pytest.importorskip("cuda.core").Device().create_stream


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_there_and_back(shape, dtype, device):
    array = random_tensor(shape, dtype)
    tensor = copy_to_target(array.ravel(), shape, "cuda")
    assert (tensor.shape, tensor.dtype, tensor.nbytes) == (shape, array.dtype, array.nbytes)
    assert isinstance(tensor, lect.host.DeviceTensor)
    assert copy_from_target(tensor, target="cuda").tobytes() == array.tobytes()
    assert to_device(ByDlpack(tensor)).numpy().tobytes() == array.tobytes()


def test_a_tensor_never_goes_to_the_host_unasked(device):
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        np.asarray(to_device(X))
    with pytest.raises(InputError, match="'x'"):
        lect.compile(lect.trace(biased, X), "reference")(to_device(X))


def test_what_comes_out_is_like_what_went_in(executable):
    for array in X, X[::-1][::-1], np.asfortranarray(X), X.astype(">i4"):
        result = executable(array)
        assert type(result) is np.ndarray
        assert_array_equal(result, biased(X))
    for tensor in to_device(X), ByDlpack(to_device(X)), by_interface(to_device(X)):
        result = executable(tensor)
        assert type(result) is CudaTensor
        assert_array_equal(result.numpy(), biased(X))
    with pytest.raises(InputError, match=r"'x' must have shape \[6, 20\]"):
        executable(to_device(X.T))


def test_jit_takes_device_tensors(device):
    function = lect.jit(biased, target="cuda")
    assert_array_equal(function(ByDlpack(to_device(X))).numpy(), biased(X))
    assert_array_equal(function(X), biased(X))


def test_outputs_share_no_memory(device):
    x = to_device(X)
    results = lect.jit(lambda x: (x, x, lect.constant(X)), target="cuda")(x)
    assert len({address(tensor) for tensor in (x, *results)}) == 4
    assert_array_equal([result.numpy() for result in results], [X] * 3)


def test_other_libraries_tensors_are_not_copied(device):
    tensor = to_device(X)
    for view in ByDlpack(tensor), by_interface(tensor), by_interface(tensor, strides=(80, 4)):
        assert address(to_device(view)) == address(tensor)


@pytest.mark.parametrize("key", [np.s_[::-1, 3::2], np.s_[0, 1:], np.s_[2, 3, ...]])
def test_a_strided_or_unaligned_tensor_is_gathered(key, device):
    view = X[key]
    offset = view.ctypes.data - X.ctypes.data
    tensor = by_interface(to_device(X), offset, shape=view.shape, strides=view.strides)
    assert_array_equal(to_device(tensor).numpy(), view)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "bfloat16"])
def test_dlpack_as_nvidias_own_reader_sees_it(dtype, device):
    from cuda.core.utils import StridedMemoryView

    tensor = to_device(random_tensor((3, 5), dtype))
    view = StridedMemoryView.from_dlpack(tensor, stream_ptr=1)
    assert (view.ptr, view.shape, view.dtype) == (address(tensor), (3, 5), tensor.dtype)
    assert (view.is_device_accessible, view.device_id, view.readonly) == (True, 0, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bool", "int64", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dlpack_as_torch_writes_it(name):
    torch = pytest.importorskip("torch")
    view = torch.zeros(4, 6, dtype=getattr(torch, name))[1:, ::2]
    as_if_on_a_gpu = types.SimpleNamespace(
        __dlpack_device__=lambda: (2, 0),
        __dlpack__=lambda stream, max_version: view.__dlpack__(max_version=max_version),
    )
    found = interchange.describe(as_if_on_a_gpu, 1)
    assert found.dtype == np.dtype(getattr(ml_dtypes, name, name))
    assert (found.address, found.shape) == (view.data_ptr(), (3, 3))
    assert found.strides == (6 * view.itemsize, 2 * view.itemsize)


def test_memory_lives_as_long_as_a_capsule_of_it(device):
    tensor = to_device(X)
    memory, capsule = weakref.ref(tensor._memory), tensor.__dlpack__(max_version=(1, 0))
    del tensor
    assert memory() is not None
    del capsule
    assert memory() is None


def test_tensors_that_cannot_be_taken(executable):
    tensor = to_device(X)

    class OnRocm(ByDlpack):
        def __dlpack_device__(self):
            return 10, 0

    elsewhere = OnRocm(tensor)
    for bad in by_interface(tensor, mask=tensor), by_interface(tensor, typestr=">i4"), elsewhere:
        with pytest.raises(InputError, match="'x' cannot be read"):
            executable(bad)


def test_a_tensor_of_another_gpu_is_refused(emulator, executable, monkeypatch):
    monkeypatch.setattr(emulator, "ordinal_of", lambda address: 1)
    with pytest.raises(InputError, match="'x' is on GPU 1"):
        executable(by_interface(to_device(X)))


def test_jit_compiles_for_each_gpu(emulator, monkeypatch):
    function = lect.jit(biased, target="cuda")
    assert function(to_device(X)).device == "cuda:0"
    second = type("Second", (Emulator,), {"ordinal": 1})()
    monkeypatch.setattr(discovery, "current", lambda: second)
    assert function(to_device(X)).device == "cuda:1"


def test_a_pinned_tensor_is_the_hosts(executable):
    class Pinned:
        def __dlpack_device__(self):
            return 3, 0

        def __dlpack__(self, **options):
            capsule = X.__dlpack__(**options)
            interchange._opened(capsule)[0].device_type = 3
            return capsule

    assert_array_equal(executable(Pinned()), biased(X))
    assert_array_equal(to_device(Pinned()).numpy(), X)


def test_repeated_calls_replay_one_graph(emulator, executable):
    x = to_device(X)
    for _ in range(6):
        result = executable(x)
    emulator.counts.clear()
    for _ in range(4):
        result = executable(x)
    assert emulator.counts == {"allocate": 8, "replay": 4}  # Nor does anything wait.
    assert_array_equal(result.numpy(), biased(X))
    emulator.counts.clear()
    for step in range(6):
        assert_array_equal(executable(X + step), biased(X + step))
    assert emulator.counts["replay"] >= 4


def test_steps_can_be_listed_and_timed(executable):
    costs = executable.profile([X])
    assert list(costs) == list(executable.steps)
    assert all("__global__" in step.listings()["CUDA C"] for step in costs)
    assert all(cost.seconds > 0 for cost in costs.values())


def test_a_bound_call(executable, device):
    x, y = to_device(X), to_device(np.zeros(6, np.int32))
    call = executable.bind([ByDlpack(x)], {next(iter(executable.outputs)): y})
    add_one = lect.compile(lect.trace(lambda x: x + 1, X), "cuda")
    for step in range(3):
        call.run()
        assert_array_equal(y.numpy(), biased(X + step))
        add_one.bind([to_device(X + step)], [x]).run()
    if hasattr(device, "counts"):
        device.counts.clear()
        call.run()
        assert device.counts == {"replay": 1}


def test_a_bound_call_whose_outputs_need_copies(device):
    twice = lect.compile(lect.trace(lambda x: (x, x), X), "cuda")
    outputs = [to_device(0 * X) for _ in range(2)]
    twice.bind([to_device(X)], outputs).run()
    assert_array_equal([output.numpy() for output in outputs], [X, X])
    arrays = [0 * X, 0 * X]
    twice.bind([X], arrays).run()
    assert_array_equal(arrays, [X, X])


def test_what_bind_refuses(executable):
    x, y = to_device(X), to_device(np.zeros(8, np.int32))
    read_only = by_interface(y, shape=(6,), data=(address(y), True))
    for output, message in [
        (y, "must have shape"),
        (np.zeros(6, np.int32), "on the host"),
        (by_interface(y, 4, shape=(6,)), "would need a copy"),
        (by_interface(x, 16, shape=(6,)), "overlaps"),
        (read_only, "read-only"),
    ]:
        with pytest.raises(InputError, match=message):
            executable.bind([x], [output])


def test_work_goes_to_the_callers_stream_and_keeps_its_order(device, new_stream):
    """The emulator fails any use of memory, or freeing of it, that two streams could swap."""
    first, second = new_stream(), new_stream()
    executable = lect.compile(lect.trace(biased, X), "cuda")
    shifted = lect.jit(lambda x: x + 1, target="cuda")
    with lect_cuda.stream(first):
        x = shifted(to_device(X))
        foreign = ByDlpack(shifted(x))
        other = by_interface(shifted(x))
    assert x.__cuda_array_interface__["stream"] == first.__cuda_stream__()[1]
    with lect_cuda.stream(second):
        results = [executable(tensor) for tensor in (x, foreign, other)]
    assert foreign.streams == [second.__cuda_stream__()[1]]
    del x, executable
    gc.collect()
    assert_array_equal([result.numpy() for result in results], [biased(X + k) for k in (1, 2, 2)])
    with pytest.raises(LectError, match="__cuda_stream__"), lect_cuda.stream("fast"):
        pass


def test_bound_calls_on_different_streams_keep_their_order(device, new_stream):
    x, y, z = (to_device(values) for values in (X, 0 * X, 0 * X))
    with lect_cuda.stream(new_stream()):
        writing = lect.compile(lect.trace(lambda x: x, X), "cuda").bind([x], [y])
    with lect_cuda.stream(new_stream()):
        reading = lect.compile(lect.trace(lambda y: y + 1, X), "cuda").bind([y], [z])
    for _ in range(3):
        writing.run()
        reading.run()
    assert_array_equal([y.numpy(), z.numpy()], [X, X + 1])


def test_a_copy_for_dlpack_is_made_on_the_tensors_gpu(emulator, monkeypatch):
    tensor, allocated = to_device(X), []
    emulator.counts.clear()
    monkeypatch.setattr(emulator, "activate", lambda: allocated.append(emulator.counts["allocate"]))
    tensor.__dlpack__(copy=True)
    assert (allocated[0], emulator.counts["allocate"]) == (0, 1)


def test_the_emulator_notices_streams_that_race(emulator):
    address, _ = emulator.allocate(16, 2048)
    emulator.zero(address, 16, 2048)
    with pytest.raises(AssertionError, match="streams race"):
        emulator.zero(address, 16, 4096)


def test_many_threads_call_one_executable(executable):
    right = []

    def work(k):
        right.extend(np.array_equal(executable(X + k), biased(X + k)) for _ in range(5))

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 20


def test_running_out_of_memory_is_an_error_that_passes(device):
    type = lect.IrContext.instance().foundation.tensor_type(["n"], "int32")
    outer = lect.compile(lect.trace(lambda x: x[:, None] * x, type), "cuda")
    with pytest.raises(LectError, match="not enough memory left for 4,000,000,000,000 bytes"):
        outer(np.zeros(10**6, np.int32))
    assert_array_equal(outer(BIAS), np.outer(BIAS, BIAS))


def test_all_memory_is_given_back(emulator):
    gc.collect()
    before = set(emulator.live)
    lect.compile(lect.trace(biased, X), "cuda")(to_device(X))
    gc.collect()
    assert set(emulator.live) <= before


@pytest.mark.cpu
def test_without_a_driver(monkeypatch):
    monkeypatch.setattr(discovery, "_has_driver", lambda: False)
    assert "cuda" not in available_targets()
    for attempt in lect.jit(biased, target="cuda"), to_device:
        with pytest.raises(LectError, match="needs an NVIDIA driver"):
            attempt(X)
    assert_array_equal(lect.jit(biased)(X), biased(X))


def test_lazy_variables(emulator):
    x = lect.expr.input((6, 20), "int32", target="cuda")
    y = nn.select(x, x, 7)
    for values in X, X % 2:
        x.set(values)
        assert_array_equal(y.read(), np.where(values, values, 7))
    assert emulator.counts["launch"] + emulator.counts["replay"] == 2


def test_the_channel_shuffle_operator(device):
    source, destination = random_tensor((9, 64), "uint8"), np.zeros((9, 61), np.uint8)
    with nn.ChannelShuffle(3, 20, 64, 61, target="cuda") as op:
        op.setup(9, source, destination)
        op.run()
    assert_array_equal(destination[:, :60], nn.channel_shuffle(source[:, :60], groups=3))
    assert not destination[:, 60].any()
