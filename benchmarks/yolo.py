"""YOLOv8m's architecture with random weights: the detector of the fastest comparable system.

    python benchmarks/yolo.py

Prints the seconds of one float32 forward pass at 640 × 640 in ONNX Runtime, without decoding, NMS or a
relation head. `gpu.py` times the same module on a GPU.
"""

import os
import statistics
import timeit

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

INPUT_SHAPE = (1, 3, 640, 640)
PUBLISHED_PARAMETER_COUNT = 25.9  # millions
WARMUP_COUNT, REPEAT_COUNT = 2, 10


def create_conv(in_channels, out_channels, kernel_size=1, stride=1):
    """A convolution with its batch norm folded in, as after export."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)
    return nn.Sequential(convolution, nn.SiLU())


class C2f(nn.Module):
    def __init__(self, in_channels, out_channels, depth, shortcut=False):
        super().__init__()
        width, self.shortcut = out_channels // 2, shortcut
        self.split = create_conv(in_channels, out_channels)
        self.merge = create_conv((2 + depth) * width, out_channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(create_conv(width, width, 3), create_conv(width, width, 3)) for _ in range(depth)
        )

    def forward(self, features):
        branches = list(self.split(features).chunk(2, 1))
        for block in self.blocks:
            branches.append(branches[-1] + block(branches[-1]) if self.shortcut else block(branches[-1]))
        return self.merge(torch.cat(branches, 1))


class YoloV8m(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = create_conv(3, 48, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(create_conv(in_channels, channels, 3, 2), C2f(channels, channels, depth, True))
            for in_channels, channels, depth in [(48, 96, 2), (96, 192, 4), (192, 384, 4), (384, 576, 2)]
        )
        self.sppf_input, self.sppf_output = create_conv(576, 288), create_conv(4 * 288, 576)
        self.top_down = nn.ModuleList([C2f(960, 384, 2), C2f(576, 192, 2)])
        self.downsample = nn.ModuleList([create_conv(192, 192, 3, 2), create_conv(384, 384, 3, 2)])
        self.bottom_up = nn.ModuleList([C2f(576, 384, 2), C2f(960, 576, 2)])
        self.heads = nn.ModuleList(
            nn.Sequential(
                create_conv(channels, width, 3),
                create_conv(width, width, 3),
                nn.Conv2d(width, output_size, 1),
            )
            for channels in (192, 384, 576)
            for width, output_size in [(64, 64), (192, 80)]  # boxes, classes
        )
        parameter_count = sum(parameter.numel() for parameter in self.parameters())
        assert round(parameter_count / 1e6, 1) == PUBLISHED_PARAMETER_COUNT

    def forward(self, pixels):
        feature_maps = [self.stem(pixels)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        pooled = [self.sppf_input(feature_maps[4])]
        for _ in range(3):
            pooled.append(max_pool2d(pooled[-1], 5, 1, 2))
        p5 = self.sppf_output(torch.cat(pooled, 1))
        p4 = self.top_down[0](torch.cat([interpolate(p5, scale_factor=2), feature_maps[3]], 1))
        levels = [self.top_down[1](torch.cat([interpolate(p4, scale_factor=2), feature_maps[2]], 1))]
        for downsample, merge, lateral in zip(self.downsample, self.bottom_up, (p4, p5), strict=True):
            levels.append(merge(torch.cat([downsample(levels[-1]), lateral], 1)))
        return [head(levels[index // 2]) for index, head in enumerate(self.heads)]


def main():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    pixels = torch.rand(INPUT_SHAPE)
    program = torch.onnx.export(YoloV8m().eval(), (pixels,), input_names=["pixels"], verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    seconds = timeit.repeat(
        lambda: session.run(None, {"pixels": pixels.numpy()}), number=1, repeat=WARMUP_COUNT + REPEAT_COUNT
    )
    print(statistics.median(seconds[WARMUP_COUNT:]))


if __name__ == "__main__":
    main()
