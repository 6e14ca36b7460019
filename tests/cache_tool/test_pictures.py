import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from cache_tool.images import pictures
from cache_tool.images.images import centre
from cache_tool.recipe import Preprocessing
from tests.kit import picture

STROKE = np.full((16, 16), 255, np.uint8)
STROKE[4:8] = 0


def decoded(image, side=16, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return pictures.decode(content.getvalue(), Preprocessing(side, side)).astype(int)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_strokes_on_a_transparent_background_are_put_on_white(mode):
    if mode == "P":
        image = Image.fromarray(STROKE // 255).convert("P")
        image.putpalette([0] * 6)
        image.info["transparency"] = 1
    else:
        image = Image.new(mode, (16, 16))
        image.putalpha(Image.fromarray(255 - STROKE))
    assert (decoded(image) == STROKE[..., None]).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_not_clipped(format):
    ramp = np.arange(256).reshape(16, 16)
    assert (decoded(Image.fromarray((257 * ramp).astype(np.uint16)), format=format) == ramp[..., None]).all()


@pytest.mark.parametrize("orientation", range(9))
@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_exif_rotation_gives_what_a_viewer_shows(orientation, format, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = picture(tmp_path / "photo", size=(24, 16), format=format, exif=exif.tobytes())
    upright = np.asarray(transforms.CenterCrop(16)(ImageOps.exif_transpose(Image.open(path))))
    assert (pictures.decode(path.read_bytes(), Preprocessing(16, 16)) == upright).all()


def test_corrupt_exif_cmyk_and_grey_files_are_read():
    red = Image.new("RGB", (16, 16), (200, 30, 30))
    assert np.abs(decoded(red, format="JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fxx") - (200, 30, 30)).max() < 4
    assert np.abs(decoded(red.convert("CMYK"), format="JPEG") - (200, 30, 30)).max() < 4
    assert (decoded(Image.new("L", (16, 16), 77), format="JPEG") == 77).all()


def test_a_large_jpeg_is_decoded_small_and_looks_the_same(monkeypatch):
    y, x = np.mgrid[:1203, :1601]
    photo = Image.fromarray(np.stack([x / 7, y / 5, 128 + 100 * np.sin(x / 60)], 2).astype(np.uint8))
    expected = np.asarray(photo.resize((64, 64), Image.Resampling.BILINEAR, (199, 0, 1402, 1203)))
    widths, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda self, *given: widths.append(self.width) or resize(self, *given))
    assert np.abs(decoded(photo, 64, "JPEG", quality=95) - expected).mean() < 1
    assert widths == [201]


@pytest.mark.parametrize("size", [(333, 500), (640, 427), (75, 56)])
def test_a_backbones_crop_is_torchvisions(size, tmp_path):
    path, steps = picture(tmp_path / "a.jpg", size=size), Preprocessing(235, 224, "bicubic", square_first=False)
    expected = transforms.CenterCrop(224)(
        transforms.Resize(235, transforms.InterpolationMode.BICUBIC)(Image.open(path))
    )
    assert (centre(pictures.decode(path.read_bytes(), steps), steps) == np.asarray(expected)).all()


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    with pytest.warns(Image.DecompressionBombWarning):
        assert "limit of 250,000,000 pixels" in pictures.inspect(str(tmp_path / "huge.pgm")).problem


def test_twelve_bit_colour_in_a_sixteen_bit_file_keeps_its_low_bits(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    values = np.random.default_rng(0).integers(4096, size=(16, 16, 3))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = chunk(b"IHDR", struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0))
    content = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(content)
    assert pictures.inspect(str(tmp_path / "a.png")).extent[:2] == (values.min(), values.max())
    assert np.abs(pictures.decode(content, Preprocessing(16, 16), (0, 4095)) - values * 255 / 4095).max() <= 0.51


def test_padding_and_squashing_keep_the_edges_that_a_crop_loses():
    wide, content = Image.new("L", (48, 16), 200), io.BytesIO()
    wide.paste(0, (3, 3, 12, 12))
    wide.save(content, "PNG")
    crop, pad, squash = (
        pictures.decode(content.getvalue(), Preprocessing(48, 48, **fit))[..., 0]
        for fit in ({}, {"pad": True}, {"squash": True})
    )
    assert (crop == 200).all() and (squash == np.asarray(wide.resize((48, 48), Image.Resampling.BILINEAR))).all()
    assert (pad[16:32] == np.asarray(wide)).all() and (pad[:16] == 200).all()
