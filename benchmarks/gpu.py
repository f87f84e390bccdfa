"""The throughput of `detect` on a GPU, beside YOLOv8m's forward pass on the same card.

    python benchmarks/gpu.py [IMAGES] [--device cuda] [--count 4000] [--model default]

sgtool's time covers a directory of `--count` JPEG files to a JSONL file, with the model loaded and warm.
YOLOv8m's covers only the forward pass: float16, one 640 × 640 image a step, already on the device. The rates
of preprocessing alone and of the device alone show which of them limits the throughput.
"""

import argparse
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from yolo import INPUT_SHAPE, YoloV8m

import sgtool
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.assembly import ENCODER_BYTES_PER_IMAGE
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.devices import count_cpu_cores
from sgtool.utils.parallel import map_in_threads

EXAMPLES = Path(__file__).parent.parent / "examples"
WARMUP_FRACTION = 0.25


def measure_rate(function, item_count):
    start = time.perf_counter()
    function()
    return item_count / (time.perf_counter() - start)


def measure_detect_rate(model, paths):
    with tempfile.TemporaryDirectory() as directory:
        images, output = Path(directory, "images"), Path(directory, "graphs.jsonl")
        images.mkdir()
        for index, path in enumerate(paths):
            (images / f"{index:06}.jpg").symlink_to(path)
        rate = measure_rate(lambda: sgtool.detect(images, model).write(output), len(paths))
        graphs = list(sgtool.read_graphs(output))
    assert len(graphs) == len(paths) and any(graph.relations for graph in graphs)
    return rate


def measure_stage_rates(model, paths):
    """Return the rates of preprocessing on all cores, and of one stream on preprocessed batches."""
    requests = [ImageRequest(path.name, path) for path in paths]
    predictor = model.get_predictor(requests[0])

    def preprocess_all():
        for _ in map_in_threads(predictor.preprocess, requests, count_cpu_cores()):
            pass

    batch_size = min(len(paths), model.backend.get_batch_size(ENCODER_BYTES_PER_IMAGE))
    batch = [predictor.preprocess(requests[0])] * batch_size
    return (
        measure_rate(preprocess_all, len(requests)),
        measure_rate(lambda: predictor.predict_batch(batch, [PostProcessOptions()]), batch_size),
    )


@torch.inference_mode()
def measure_yolo_rate(device, step_count):
    is_cuda = device.startswith("cuda")
    dtype = torch.float16 if is_cuda else torch.float32
    network, pixels = YoloV8m().eval().to(device, dtype), torch.rand(INPUT_SHAPE, device=device, dtype=dtype)

    def run_steps(count):
        for _ in range(count):
            network(pixels)
            if is_cuda:
                torch.cuda.synchronize(device)

    torch.backends.cudnn.benchmark = True
    run_steps(round(WARMUP_FRACTION * step_count))
    return measure_rate(lambda: run_steps(step_count), step_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, nargs="?", default=EXAMPLES, help="a directory of JPEG files")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--count", type=int, default=4000, help="images to time; files are repeated")
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    files = sorted(path for path in arguments.images.resolve().iterdir() if path.suffix.lower() == ".jpg")
    paths = list(islice(cycle(files), arguments.count))
    warmup_paths = paths[: max(1, round(WARMUP_FRACTION * len(paths)))]

    model = sgtool.load_model(arguments.model, device=arguments.device)
    device_name = (
        torch.cuda.get_device_name(model.device) if model.device.startswith("cuda") else model.device
    )
    print(f"{device_name}, {count_cpu_cores()} CPU cores, {len(files)} distinct images", flush=True)
    print(f"warm-up, including loading: {measure_detect_rate(model, warmup_paths):.1f} images/s", flush=True)
    detect_rate = measure_detect_rate(model, paths)
    print(f"detect, JPEG to JSONL: {detect_rate:.1f} images/s", flush=True)
    preprocessing_rate, device_rate = measure_stage_rates(model, warmup_paths)
    print(
        f"preprocessing alone: {preprocessing_rate:.1f} images/s; one stream alone: {device_rate:.1f}",
        flush=True,
    )
    yolo_rate = measure_yolo_rate(model.device, max(1, arguments.count // 10))
    print(
        f"YOLOv8m forward pass: {yolo_rate:.1f} images/s; detect is {detect_rate / yolo_rate:.2f} times that"
    )


if __name__ == "__main__":
    main()
