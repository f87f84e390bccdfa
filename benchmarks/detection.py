"""`sgtool detect` with its default settings against DETR and YOLOv8m, in one run.

    python benchmarks/detection.py IMAGES [--detail N ...] [--beside CHECKOUT] [--memory]

The baselines are one float32 forward pass, without start-up, decoding or writing: facebook/detr-resnet-50 at
800 × 1066, and YOLOv8m at 640 × 640. sgtool's time is that of its whole process. --beside also times the
`vrd` model, and the default model of another checkout.

--memory instead compares the peak memory on 200 and 2,000 images. It uses --detail 64, which is faster and
makes a leak a larger fraction of the total.
"""

import argparse
import tempfile
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from processes import measure

IMAGE_COUNT = 200
STARTUP_RUN_COUNT = 8

DETR_SCRIPT = """
import statistics, time, torch, transformers
from sgtool.models.detectors.pretrained import load_pretrained
device = "cuda" if torch.cuda.is_available() else "cpu"
model = load_pretrained("facebook/detr-resnet-50").network.to(device)
pixels, seconds = torch.randn(1, 3, 800, 1066, device=device), []
with torch.inference_mode():
    for _ in range(9):
        start = time.perf_counter()
        model(pixels).logits.cpu()
        seconds.append(time.perf_counter() - start)
print(statistics.median(seconds[2:]))
"""

LATENCY_SCRIPT = """
import statistics, sys, timeit, sgtool
model = sgtool.load_model()
print(statistics.median(timeit.repeat(lambda: model(sys.argv[1]), number=1, repeat=9)))
"""


def measure_directory(paths, image_count, *options):
    """Measure `detect` from a directory of `image_count` images to JSONL."""
    with tempfile.TemporaryDirectory() as directory:
        for index, path in enumerate(islice(cycle(paths), image_count)):
            Path(directory, f"{index}{path.suffix}").symlink_to(path.resolve())
        output = Path(directory, "graphs.jsonl")
        measurement = measure("-m", "sgtool", "detect", directory, *options, "-o", output)
        assert len(output.read_text().splitlines()) == image_count
    print(
        f"{image_count} images: {measurement}, {image_count / measurement.seconds:.2f} images/s", flush=True
    )
    return measurement


def report_startup(paths, *options):
    """Print the time of `detect` on one image, beside that of importing torch."""
    runs = [
        (measure("-m", "sgtool", "detect", path, *options), measure("-c", "import torch")) for path in paths
    ]
    detect_runs, import_runs = zip(*runs[1:], strict=True)  # the first run warms the cache
    detect_seconds, import_seconds = (
        median(run.seconds for run in each) for each in (detect_runs, import_runs)
    )
    print(
        f"one image {detect_seconds:.2f} s, peak {max(run.megabytes for run in detect_runs):.0f} MB; "
        f"import torch {import_seconds:.2f} s; ratio {detect_seconds / import_seconds:.2f}"
    )


def report_memory_growth(paths):
    options = ("--detail", 64)
    measure("-m", "sgtool", "detect", paths[0], *options)  # warms the cache
    small, large = (measure_directory(paths, count, *options) for count in (IMAGE_COUNT, 10 * IMAGE_COUNT))
    print(f"peak memory on ten times the images: {large.megabytes / small.megabytes:.3f} times")


def report_speed(paths, variants):
    """`variants` maps a name to a checkout and the options of `detect`."""
    detr_before, seconds_per_image = float(measure("-c", DETR_SCRIPT).output), {}
    for name, (checkout, options) in variants.items():
        with chdir(checkout):  # `python -m` imports from the working directory first
            print(name, end=": ")
            report_startup(paths[:STARTUP_RUN_COUNT], *options)
            seconds_per_image[name] = measure_directory(paths, IMAGE_COUNT, *options).seconds / IMAGE_COUNT
    detr_after = float(measure("-c", DETR_SCRIPT).output)
    yolo = float(measure(Path(__file__).with_name("yolo.py")).output)
    print(f"DETR: {detr_before:.2f} s per image before, {detr_after:.2f} s after; YOLOv8m: {yolo:.3f} s")
    for name, seconds in seconds_per_image.items():
        detr_ratio = (detr_before + detr_after) / 2 / seconds
        print(f"{name}: {detr_ratio:.1f} times DETR's rate, {yolo / seconds:.1f} times YOLOv8m's")
    print(f"one image through a loaded model: {float(measure('-c', LATENCY_SCRIPT, paths[0]).output):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, help="a directory of images")
    parser.add_argument("--detail", type=int, nargs="*", default=[], help="further details to time")
    parser.add_argument("--beside", type=Path, help="another checkout to time")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    paths = sorted(arguments.images.absolute().iterdir())
    if arguments.memory:
        report_memory_growth(paths)
        return
    checkout = Path.cwd()
    variants = {"default": (checkout, [])}
    variants |= {f"--detail {detail}": (checkout, ["--detail", detail]) for detail in arguments.detail}
    if arguments.beside:
        variants |= {
            "--model vrd": (checkout, ["--model", "vrd"]),
            str(arguments.beside): (arguments.beside, []),
        }
    report_speed(paths, variants)


if __name__ == "__main__":
    main()
