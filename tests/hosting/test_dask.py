"""The Dask example, on two worker processes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_file_is_embedded_with_one_compilation_a_worker(download, tmp_path):
    distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")
    for file in ("onnx/model.onnx", "tokenizer.json"):
        download("Xenova/all-MiniLM-L6-v2", file)
    lines = [f"Day {n}: " + "it rained, " * (n % 5) for n in range(95)] + ["", "Grüße"]
    (tmp_path / "lines.txt").write_text("\n".join(lines), "utf-8")
    example = runpy.run_path(str(EXAMPLES / "embed_on_dask.py"))

    def count_compilations(dask_worker):
        import lect

        def counted(*arguments, compile=lect.compile, **options):
            dask_worker.compilations += 1
            return compile(*arguments, **options)

        dask_worker.compilations, lect.compile = 0, counted

    with example["local_cluster"]() as cluster, distributed.Client(cluster) as client:
        client.run(count_compilations)
        example["embed_file"](client, tmp_path / "lines.txt", tmp_path / "out.npy", lines_a_task=10)
        work = client.run(
            lambda dask_worker: (dask_worker.compilations, dask_worker.state.executed_count)
        )
        processes = [psutil.Process(), *psutil.Process().children()]
        sockets = [s for process in processes for s in process.net_connections()]
    assert [(compilations, tasks > 0) for compilations, tasks in work.values()] == [(1, True)] * 2
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    expected = runpy.run_path(str(EXAMPLES / "rank_sentences.py"))["Embedder"]()(lines)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)
