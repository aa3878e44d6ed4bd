"""The suite's models in torch: a function for each name in `suite.MODELS`.

A module takes its inputs by position, in the order of the model's `axes`, and returns a tuple.
"""

from __future__ import annotations

import torch
import transformers
from torch import nn
from torch.nn import functional


class Transformers(nn.Module):
    """A model of the transformers package, with positional inputs and the named outputs."""

    def __init__(self, model, inputs=("pixel_values",), outputs=("logits",)):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.outputs)


def mobilenet_v2():
    # Symmetric padding, as in torchvision's model.
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return Transformers(transformers.MobileNetV2ForImageClassification(config))


def efficientnet_b0():
    config = transformers.EfficientNetConfig(
        num_labels=1000, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    )
    model = transformers.EfficientNetForImageClassification(config)
    # Its own pool has a window of 1,280 that overhangs the image, which OpenVINO refuses.
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    return Transformers(model)


def resnet18():
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = transformers.ResNetConfig(num_labels=1000, **sizes)
    return Transformers(transformers.ResNetForImageClassification(config))


def resnet50():
    config = transformers.ResNetConfig(num_labels=1000)
    return Transformers(transformers.ResNetForImageClassification(config))


def swin():
    config = transformers.SwinConfig(num_labels=1000)
    return Transformers(transformers.SwinForImageClassification(config))


def detr():
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model = transformers.DetrForObjectDetection(config)
    return Transformers(model, ("pixel_values", "pixel_mask"), ("logits", "pred_boxes"))


def whisper_encoder():
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return Transformers(encoder, ("input_features",), ("last_hidden_state",))


def minilm():
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = transformers.BertModel(config, add_pooling_layer=False)
    inputs = ("input_ids", "attention_mask", "token_type_ids")
    return Transformers(model, inputs, ("last_hidden_state",))


class Decoder(nn.Module):
    """A language model that takes each layer's past keys and values, and returns them extended."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(input_ids, attention_mask, position_ids, cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def smollm2():
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
        tie_word_embeddings=True,
    )
    return Decoder(transformers.LlamaForCausalLM(config))


class Tagger(nn.Module):
    """Two bidirectional LSTM layers that label each token."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(30000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, 17)

    def forward(self, input_ids):
        return (self.head(self.lstm(self.embedding(input_ids))[0]),)


def lstm():
    return Tagger()


class UNet(nn.Module):
    """Four levels with GroupNorm. The height and the width are multiples of 8."""

    def __init__(self, widths=(32, 64, 128, 256), classes=2):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        inner = widths[-2::-1]
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, stride=2) for c in inner)
        self.up = nn.ModuleList(self.block(2 * c, c) for c in inner)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs, outputs):
        layers = []
        for channels in (inputs, outputs):
            convolution = nn.Conv2d(channels, outputs, 3, padding=1)
            layers += [convolution, nn.GroupNorm(8, outputs), nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for upsample, block in zip(self.upsample, self.up, strict=True):
            x = block(torch.cat([upsample(x), skips.pop()], 1))
        return (self.head(x),)


def unet():
    return UNet()


def _conv(inputs, outputs, size=1, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Splits the channels, runs bottlenecks on one half, and concatenates every step's result."""

    def __init__(self, inputs, outputs, depth=1, residual=False):
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _conv(inputs, outputs), _conv((2 + depth) * half, outputs)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            y = bottleneck(parts[-1])
            parts.append(parts[-1] + y if self.residual else y)
        return self.last(torch.cat(parts, 1))


class PyramidPool(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.last = _conv(channels, channels // 2), _conv(2 * channels, channels)

    def forward(self, x):
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, stride=1, padding=2))
        return self.last(torch.cat(parts, 1))


class DetectionHead(nn.Module):
    """For each cell of one scale, a box in pixels and the classes' scores: [batch, 84, cells]."""

    def __init__(self, channels, stride, classes=80, bins=16):
        super().__init__()
        self.stride, self.bins = stride, bins
        self.box, self.score = (
            nn.Sequential(_conv(channels, c, 3), _conv(c, c, 3), nn.Conv2d(c, c, 1))
            for c in (4 * bins, classes)
        )

    def forward(self, x):
        batch, _, height, width = x.shape
        # Each side's distance from the cell's centre is the mean of a distribution over bins.
        bins = self.box(x).view(batch, 4, self.bins, -1).transpose(2, 3).softmax(3)
        before, after = (bins @ torch.arange(self.bins, dtype=torch.float32)).chunk(2, 1)
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = torch.stack([columns, rows]).view(1, 2, -1).float() + 0.5
        boxes = torch.cat([centres + (after - before) / 2, before + after], 1) * self.stride
        return torch.cat([boxes, self.score(x).flatten(2).sigmoid()], 1)


class Detector(nn.Module):
    """Three scales, of the size of a YOLO nano. The height and the width are multiples of 32."""

    def __init__(self):
        super().__init__()

        def stage(channels, depth):
            blocks = CrossStage(channels, channels, depth, residual=True)
            return nn.Sequential(_conv(channels // 2, channels, 3, 2), blocks)

        self.to_8 = nn.Sequential(_conv(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.to_16 = stage(128, 2)
        self.to_32 = nn.Sequential(stage(256, 1), PyramidPool(256))
        self.up_16, self.up_8 = CrossStage(384, 128), CrossStage(192, 64)
        self.halve_8, self.down_16 = _conv(64, 64, 3, 2), CrossStage(192, 128)
        self.halve_16, self.down_32 = _conv(128, 128, 3, 2), CrossStage(384, 256)
        self.heads = nn.ModuleList(DetectionHead(8 * stride, stride) for stride in (8, 16, 32))

    def forward(self, x):
        p8 = self.to_8(x)
        p16 = self.to_16(p8)
        p32 = self.to_32(p16)
        p16 = self.up_16(torch.cat([functional.interpolate(p32, scale_factor=2), p16], 1))
        p8 = self.up_8(torch.cat([functional.interpolate(p16, scale_factor=2), p8], 1))
        p16 = self.down_16(torch.cat([self.halve_8(p8), p16], 1))
        p32 = self.down_32(torch.cat([self.halve_16(p16), p32], 1))
        found = [head(p) for head, p in zip(self.heads, (p8, p16, p32), strict=True)]
        return (torch.cat(found, 2),)


def detector():
    return Detector()
