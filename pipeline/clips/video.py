"""H.264 in memory, the same bytes for the same frames."""

import io
from collections.abc import Sequence
from functools import partial
from itertools import islice

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from jaxtyping import UInt8

RATE = 10
# The scaler's default rounding darkens every frame by about one level.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.BITEXACT
# At 10 Hz and high quality, B-frames and a finer search cost half the time and save a tenth of the bytes.
SHORTCUTS = "bframes=0:weightp=0:scenecut=0:subme=1:me=dia:partitions=i8x8,i4x4:rc-lookahead=5"
REPEATABLE = "cpu-independent=1"  # x264's AVX-512 code reads memory that it has not written
Planes = UInt8[np.ndarray, "one_and_a_half_heights width"]  # yuv420p, BT.709, limited range


def encode_video(frames: UInt8[np.ndarray, "time height width 3"] | Sequence[np.ndarray], crf: int) -> bytes:
    convert = partial(
        VideoReformatter().reformat,
        format="yuv420p",
        dst_colorspace=Colorspace.ITU709,
        dst_color_range=ColorRange.MPEG,
        interpolation=EXACT,
        threads=1,
    )
    pictures = (av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24") for pixels in frames)
    return encode_planes([convert(picture).to_ndarray() for picture in pictures], crf)


def encode_planes(frames: Sequence[Planes], crf: int) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4", options={"fflags": "+bitexact"}) as container:
        options = {"crf": str(crf), "preset": "veryfast", "x264-params": f"{SHORTCUTS}:{REPEATABLE}"}
        stream = container.add_stream("libx264", rate=RATE, options=options)
        stream.cctx.height, stream.cctx.width = luma(frames[0]).shape
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.colorspace = Colorspace.ITU709
        stream.cctx.color_range = ColorRange.MPEG
        stream.cctx.thread_count = 1  # x264's bytes depend on its threads
        for planes in frames:
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")))
        container.mux(stream.encode())
    return buffer.getvalue()


def luma(planes: Planes) -> UInt8[np.ndarray, "height width"]:
    return planes[: len(planes) * 2 // 3]


def decode_video(video: bytes, only: Sequence[int] | None = None) -> UInt8[np.ndarray, "time height width 3"]:
    convert = partial(VideoReformatter().reformat, format="rgb24", interpolation=EXACT, threads=1)
    with av.open(io.BytesIO(video), "r") as container:
        container.streams.video[0].cctx.thread_count = 1
        frames = enumerate(islice(container.decode(video=0), max(only) + 1 if only else None))
        return np.stack([convert(frame).to_ndarray() for index, frame in frames if not only or index in only])
