"""Images are decoded as a viewer displays them."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

import sgtool
from sgtool.io.images import read_image, read_image_size
from tests.io.samples import compute_mean_error, parse_json_lines

HEIC_FILE = Path(__file__).parents[1] / "fixtures" / "coffee.heic"
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8))


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def insert_jpeg_segment(content, marker, payload):
    return content[:2] + struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload + content[2:]


def create_png_chunk(chunk_type, payload, checksum_offset=0):
    checksum = zlib.crc32(chunk_type + payload) ^ checksum_offset
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", checksum)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("dtype", "white", "options"),
    [
        ("float32", 1, {}),
        ("float32", 255, {}),
        ("float64", 1, {"compression": "zlib"}),
        ("uint16", 1023, {}),
        ("uint16", 4095, {"compression": "zlib"}),
        ("uint16", 4095, {"byteorder": ">"}),
        ("uint16", 65535, {}),
    ],
)
def test_high_bit_depth_tiff_is_scaled_to_8_bits(coffee, tmp_path, mode, dtype, white, options):
    image, path = Image.open(coffee).convert(mode), tmp_path / "a.tif"
    values = (np.asarray(image) / 255 * white).astype(dtype)
    tifffile.imwrite(path, values, photometric="rgb" if mode == "RGB" else "minisblack", **options)
    assert compute_mean_error(read_image(path).pixels, image.convert("RGB")) < 1


def test_16_bit_png_with_12_bit_samples_is_scaled(coffee):
    image, encoder = Image.open(coffee), av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 600, 400, "rgb48be"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(np.asarray(image, np.uint16) << 4, "rgb48be"))
    assert compute_mean_error(read_image(bytes(packet)).pixels, image) < 1


def test_float_outliers_do_not_darken_the_image(coffee):
    image = Image.open(coffee).convert("L")
    values = np.asarray(image, np.float32) / 255
    values[0, :3] = 1.2, np.nan, np.inf
    assert compute_mean_error(read_image(Image.fromarray(values)).pixels, image.convert("RGB")) < 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_icc_profile_is_applied_unless_damaged(coffee, image_format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    image = Image.open(coffee)
    bgr_image = Image.merge("RGB", image.split()[::-1])
    content = encode_image(bgr_image, image_format, icc_profile=bgr_profile, quality=95)
    assert compute_mean_error(read_image(content).pixels, image) < 4
    content = encode_image(image, "PNG", icc_profile=bgr_profile[:200])
    assert compute_mean_error(read_image(content).pixels, image) == 0


def test_heic_is_decoded_and_hif_files_are_found_in_directories(cli, tiny_options, coffee, tmp_path):
    assert compute_mean_error(read_image(HEIC_FILE).pixels, Image.open(coffee)) < 6
    (tmp_path / "camera.HIF").write_bytes(HEIC_FILE.read_bytes())
    (graph,) = parse_json_lines(cli("detect", tmp_path, *tiny_options).out)
    assert (graph["width"], graph["height"]) == (600, 400)


def test_gpl_heic_decoder_is_imported_only_for_heic(coffee, monkeypatch):
    script = (
        "import sys, pathlib, sgtool.io.images as images; images.read_image(pathlib.Path(sys.argv[1])); "
        "sys.exit('pillow_heif' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, coffee]).returncode == 0
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(sgtool.SgtoolError, match=r'coffee.heic: .* pip install ".\[heic\]"'):
        read_image(HEIC_FILE)


def test_hdr_heic_and_avif_are_tone_mapped():
    reference_white = Image.new("RGB", (64, 64), (191, 191, 191))  # 75% of the HLG signal, by ITU-R BT.2408
    colors = {"color_primaries": 9, "transfer_characteristics": 18, "matrix_coefficients": 9}
    pillow_heif.from_pillow(reference_white).save(buffer := io.BytesIO(), save_nclx_profile=True, **colors)
    avif = bytearray(encode_image(reference_white, "AVIF"))
    struct.pack_into(">HH", avif, avif.index(b"colrnclx") + 8, 9, 18)
    for content in buffer.getvalue(), avif:
        assert np.asarray(read_image(content).pixels).min() >= 245


def test_bytes_and_binary_files_are_decoded(coffee):
    content = coffee.read_bytes()
    with coffee.open("rb") as file:
        for source in content, bytearray(content), io.BytesIO(content), file:
            assert compute_mean_error(read_image(source).pixels, Image.open(coffee)) == 0
    for source, message in (b"text", "the given file: is empty or not an image"), (io.StringIO(), "'rb'"):
        with pytest.raises(sgtool.SgtoolError, match=message):
            read_image(source)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("header", [b"II*\0\xff\xff\xff\x7f", b"garbage!", b"MM\0+\0\0\0\x08"])
def test_invalid_exif_is_ignored(image_format, header):
    exif = Image.Exif()
    exif[0x010F] = "maker"
    valid = encode_image(NOISE, image_format, exif=exif.tobytes(), dpi=(72, 72))
    invalid = valid.replace(b"MM\0*\0\0\0\x08", header)
    assert invalid != valid and read_image_size(invalid) == NOISE.size
    assert read_image(invalid) == read_image(valid)


@pytest.mark.parametrize(
    ("marker", "payload"),
    [
        (0xE0, b"JFIF\0"),
        (0xE1, b"Exif\0\0II*\0"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0II*\0"),
        (0xED, b"Photoshop 3.0\08BIM\x04\x04"),
        (0xEE, b"Adobe"),
    ],
)
def test_truncated_jpeg_metadata_is_ignored(marker, payload):
    valid = encode_image(NOISE, "JPEG", dpi=(72, 72))
    assert read_image(insert_jpeg_segment(valid, marker, payload)) == read_image(valid)


@pytest.mark.parametrize("position", [33, -12], ids=["before pixels", "after pixels"])
@pytest.mark.parametrize(
    "chunk",
    [
        create_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 2**21)),
        create_png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(b" " * 2**21)),
        create_png_chunk(b"iCCP", b"name\0\7"),
        create_png_chunk(b"pHYs", b"\0"),
        create_png_chunk(b"tEXt", b"a\0b", checksum_offset=1),
    ],
    ids=["large iTXt", "large zTXt", "invalid iCCP", "short pHYs", "wrong checksum"],
)
def test_invalid_png_metadata_is_ignored_and_orientation_is_kept(chunk, position):
    valid = encode_image(NOISE, "PNG", exif=create_exif(6))
    invalid = valid[:position] + chunk + valid[position:]
    assert read_image(invalid) == read_image(valid) and read_image_size(invalid) == NOISE.size[::-1]


JPEG_LAYOUTS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}]


@pytest.mark.parametrize("options", JPEG_LAYOUTS)
@pytest.mark.parametrize("trailer", [b"", b"SEFH" + bytes(30) + b"SEFT", b"\0\0\xff\xda\0\1\xff\xc0data"])
def test_complete_jpeg_without_end_marker_is_decoded(options, trailer):
    valid = encode_image(NOISE, "JPEG", exif=create_exif(6), **options)
    assert read_image(valid[:-2] + trailer) == read_image(valid)


@pytest.mark.parametrize("options", JPEG_LAYOUTS)
def test_jpeg_that_lacks_pixel_data_is_refused(options):
    content = encode_image(NOISE, "JPEG", **options)
    boundaries = [index for index, byte in enumerate(content[:-8]) if byte == 0xFF]
    for size in [*range(0, len(content) - 8, 23), *boundaries]:
        with pytest.raises(sgtool.SgtoolError):
            read_image(content[:size])


@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"]), st.integers(0, 200), st.binary(max_size=4)
)
def test_damaged_header_gives_an_image_or_a_one_line_error(image_format, position, replacement):
    content = bytearray(encode_image(NOISE, image_format, exif=create_exif(6)))
    content[position : position + len(replacement)] = replacement
    try:
        assert read_image(bytes(content), min_side=8).pixels.mode == "RGB"
    except sgtool.SgtoolError as error:
        assert str(error).startswith("the given file: ") and "\n" not in str(error)


def test_invalid_metadata_does_not_end_a_batch(cli, tiny_options, tmp_path):
    valid = encode_image(NOISE, "JPEG", dpi=(72, 72))
    for name, exif in {"a": b"II*\0", "b": b"garbage!", "c": b"II*\0\x08\0\0\0\x09\0"}.items():
        (tmp_path / f"{name}.jpg").write_bytes(insert_jpeg_segment(valid, 0xE1, b"Exif\0\0" + exif))
    result = cli("detect", tmp_path, *tiny_options)
    assert len(parse_json_lines(result.out)) == 3 and result.err == ""
