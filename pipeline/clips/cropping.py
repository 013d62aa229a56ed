"""Turning a camera's frames upright, undistorting, cropping and scaling them, with the intrinsics kept right."""

from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from jaxtyping import Float64

from codrive.pipeline.clips.projection import HALF_PIXEL
from codrive.pipeline.core.errors import BadRecording

TURNS = {0: [], 90: [("transpose", "cclock")], 180: [("hflip", ""), ("vflip", "")], 270: [("transpose", "clock")]}
HIGH_DYNAMIC_RANGE = (16, 18)  # the transfer functions PQ and HLG, which phones record
# A step of its own: with any change of size or layout in it, the scaler garbles the colours.
TO_STANDARD_RANGE = [("format", "rgb48le"), ("scale", "out_primaries=bt709:out_transfer=bt709"), ("format", "rgb48le")]
UNSPECIFIED = 2  # of a frame's colour space


def upright_size(frame: av.VideoFrame) -> tuple[int, int]:
    return (frame.height, frame.width) if frame.rotation % 180 else (frame.width, frame.height)


class Crop:
    """Cuts around the principal point, which equation 5 assumes to be the image's centre.

    Pairs are width and height. With `format` yuv420p, video goes to the encoder without passing through RGB.
    A principal point far from the middle is taken for a mistake, unless the camera is known to be off centre.
    """

    def __init__(
        self,
        first: av.VideoFrame,
        size: tuple[int, int],
        intrinsics: Float64[np.ndarray, "3 3"] | None = None,
        pixel_aspect: float = 1.0,
        distortion: tuple[float, ...] = (),
        format: str = "rgb24",
        is_off_centre: bool = False,
    ) -> None:
        if first.rotation % 360 not in TURNS:
            raise BadRecording(f"its frames are turned by {first.rotation} degrees")
        self.source = upright_size(first)
        self.size = size
        self.format = format
        source = np.array(self.source)
        centre = source / 2 if intrinsics is None else intrinsics[:2, 2]
        reach = np.minimum(centre, source - centre)
        if (reach < source / (8 if is_off_centre else 3)).any():
            raise BadRecording(
                f"its principal point ({centre[0]:.0f}, {centre[1]:.0f}) does not fit "
                f"frames of {source[0]}x{source[1]}. Were they resized?"
            )
        stretch = np.array([1, pixel_aspect] if first.rotation % 180 else [pixel_aspect, 1])
        box = np.array(size) / stretch * (2 * reach * stretch / size).min()
        step = 1 if first.format.is_rgb else 2  # colour is stored for pairs of pixels
        self.box = np.clip(np.round(box / step), 1, source // step).astype(int) * step
        self.corner = (
            np.clip(np.round((centre - self.box / 2) / step), 0, (source - self.box) // step).astype(int) * step
        )
        self.maps = None
        if intrinsics is not None:
            scale_x, scale_y = np.divide(size, self.box)
            moved = np.array([[1, 0, -self.corner[0]], [0, 1, -self.corner[1]], [0, 0, 1]]) @ intrinsics
            self.intrinsics = np.diag([scale_x, scale_y, 1]) @ moved
            if any(distortion):
                lens = intrinsics - HALF_PIXEL
                cropped = moved - HALF_PIXEL
                self.maps = cv2.initUndistortRectifyMap(
                    lens, np.array(distortion), np.eye(3), cropped, self.box.tolist(), cv2.CV_16SC2
                )
        self.graphs: dict[tuple[object, ...], av.filter.Graph] = {}

    @property
    def spare(self) -> int:
        """How many times smaller the frames could be read without losing detail: 1, 2, 4 or 8."""
        return int(2 ** np.clip(np.floor(np.log2((self.box / self.size).min())), 0, 3))

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if upright_size(frame) != self.source:
            raise BadRecording("its frames change size")
        if frame.colorspace == UNSPECIFIED and frame.height >= 720 and not frame.format.is_rgb:
            frame.colorspace = 1  # as players assume
        if self.maps:
            upright = np.rot90(frame.to_ndarray(format="bgr24"), frame.rotation // 90)
            columns, rows = self.maps
            straight = cv2.remap(upright, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_numpy_buffer(straight.astype(np.uint8, copy=False), format="bgr24")
        kind = frame.format.name, frame.colorspace, frame.color_range, frame.color_trc, frame.interlaced_frame
        if kind not in self.graphs:
            self.graphs[kind] = self._graph(frame)
        self.graphs[kind].vpush(frame)
        return np.ascontiguousarray(self.graphs[kind].vpull().to_ndarray())

    def _graph(self, frame: av.VideoFrame) -> av.filter.Graph:
        colours = "" if self.format == "rgb24" else ":out_color_matrix=bt709:out_range=tv"
        # Exact rounding is slower, and matters only where colours are converted.
        exact = "" if frame.format.name == self.format == "yuv420p" else "+accurate_rnd+full_chroma_int"
        scale = f"{self.size[0]}:{self.size[1]}:flags=area{exact}"
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={Fraction(1, 1000)}"
        filters = [
            ("buffer", f"{source}:colorspace={frame.colorspace}:range={frame.color_range}"),
            # The two fields show different moments, so one is kept.
            *([("field", "top"), ("scale", f"{frame.width}:{frame.height}")] if frame.interlaced_frame else []),
            *TURNS[frame.rotation % 360],
            *([] if self.maps else [("crop", ":".join(map(str, [*self.box, *self.corner])))]),
            *([("scale", scale), *TO_STANDARD_RANGE] if frame.color_trc in HIGH_DYNAMIC_RANGE else []),
            ("scale", scale + colours),
            ("format", self.format),
            ("buffersink", ""),
        ]
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(*(graph.add(name, arguments or None) for name, arguments in filters)).configure()
        return graph
