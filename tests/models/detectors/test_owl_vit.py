import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert
from transformers import OwlViTForObjectDetection

from sgtool.inference.features import FeatureExtractor
from sgtool.models.detectors import create_owl_vit_spec
from sgtool.models.detectors.canvas import create_canvas
from sgtool.models.detectors.heads import compute_text_logits
from sgtool.models.detectors.owl_vit_weights import load_owl_vit
from sgtool.models.owl_vit_files import download_owl_vit
from sgtool.models.vocabulary import embed_texts
from sgtool.models.weights import to_tensors
from sgtool.runtime.trees import stack_arrays


@pytest.fixture(scope="module")
def encode_images():
    encoder = load_owl_vit(cache_weights=True).eval()

    @torch.inference_mode()
    def encode(images, detail):
        return encoder(to_tensors(stack_arrays([create_canvas(image, detail) for image in images])))

    return encode


@torch.inference_mode()
def test_encoder_matches_transformers(encode_images, coffee):
    image, query = Image.open(coffee).resize((768, 768)), torch.tensor(embed_texts(["cup"]))
    features = encode_images([image], 576)

    published = OwlViTForObjectDetection.from_pretrained(download_owl_vit())
    mean, std = torch.tensor([[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]])
    pixels = (torch.tensor(np.asarray(image)) / 255 - mean) / std
    feature_map, _ = published.image_embedder(pixels.permute(2, 0, 1)[None])
    logits, _ = published.class_predictor(feature_map.flatten(1, 2), query[None])
    boxes = box_convert(published.box_predictor(feature_map.flatten(1, 2), feature_map), "cxcywh", "xyxy")
    torch.testing.assert_close(compute_text_logits(features, query), logits, atol=0.02, rtol=0)
    torch.testing.assert_close(features.boxes, boxes.clamp(0, 1), atol=2e-3, rtol=0)


def test_int8_on_single_images_stays_close_to_float32_on_a_batch(encode_images, coffee, astronaut):
    images = [Image.open(coffee), Image.open(astronaut)]
    expected = encode_images(images, 432)
    quantized = FeatureExtractor(create_owl_vit_spec(432, "cpu"), "cpu").extract(images)
    for index, (label, actual) in enumerate(zip(["cup", "person"], quantized, strict=True)):
        query, class_features = np.append(embed_texts([label])[0], 1), expected.class_features[index].numpy()
        best = (class_features @ query).argmax()
        assert abs((actual.class_features - class_features)[best] @ query) < 0.4
        np.testing.assert_allclose(actual.boxes[best], expected.boxes[index, best], atol=0.02)
