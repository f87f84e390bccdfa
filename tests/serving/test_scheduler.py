"""Batching of concurrent requests."""

from sgtool import SgtoolError
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.postprocess import PostProcessOptions
from sgtool.serving.scheduler import GPU_MAX_BATCH_SIZE, GPU_WORKER_COUNT, BatchScheduler

from .conftest import TIMEOUT


def test_waiting_requests_with_equal_options_share_a_gpu_batch(fake_model, coffee):
    fake_model.device = "cuda"
    fake_model.may_finish.clear()
    scheduler = BatchScheduler(fake_model)

    def submit(name, source=coffee, top=10):
        return scheduler.submit(ImageRequest(name, source), PostProcessOptions(top))

    for _ in range(GPU_WORKER_COUNT):
        submit("occupies a worker")
        assert fake_model.started_calls.acquire(timeout=TIMEOUT)
    invalid, other_options, cancelled = (
        submit("invalid", b"text"),
        submit("other", top=1),
        submit("cancelled"),
    )
    cancelled.cancel()
    futures = {str(index): submit(str(index)) for index in range(GPU_MAX_BATCH_SIZE)}
    fake_model.may_finish.set()
    scheduler.shutdown()

    assert isinstance(invalid.exception(0), SgtoolError)
    assert other_options.result(0).image == "other"
    assert [future.result(0).image for future in futures.values()] == list(futures)
    batch_sizes = sorted(len(names) for names, _ in fake_model.calls[GPU_WORKER_COUNT:])
    assert batch_sizes == [1, 2, GPU_MAX_BATCH_SIZE - 1]
