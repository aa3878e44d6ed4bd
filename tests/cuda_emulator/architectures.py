"""Compiles kernels for real GPUs, which NVRTC does without one."""

from lect_cuda.devices import KernelSource

ARCHITECTURES = ["sm_80", "sm_90"]
AT_ONCE = 200


def compile_for_gpus(sources):
    """Generated kernels go many to a program, since starting NVRTC takes longer than a kernel."""
    from lect_cuda.nvrtc import cubin

    generated = [source for source in sources if source.generated]
    batches = [generated[at : at + AT_ONCE] for at in range(0, len(generated), AT_ONCE)]
    for batch in [*batches, *([source] for source in sources if not source.generated)]:
        program = KernelSource(
            "kernels", "".join(source.text for source in batch), batch[0].generated
        )
        for architecture in ARCHITECTURES:
            code = cubin(program, architecture)
            assert code.startswith(b"\x7fELF")
            assert all(f".text.{source.name}\0".encode() in code for source in batch)
