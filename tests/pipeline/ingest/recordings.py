"""Small recordings, written as users have them."""

import av
import cv2
import numpy as np


def write_video(
    path,
    frames,
    rate=10,
    times=None,
    rotation=0,
    pix_fmt="yuv420p",
    codec="libx264",
    aspect=None,
    full_range=False,
    key_every=250,
    interlaced=False,
    transfer=2,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, options={"crf": "2", "g": str(key_every)})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pix_fmt
        if interlaced:
            stream.cctx.options |= {"x264-params": "tff=1"}
        stream.cctx.color_trc = transfer
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            stream.cctx.sample_aspect_ratio = aspect
        if full_range:
            stream.cctx.color_range = 2
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame = frame.reformat(format=pix_fmt, dst_color_range=2 if full_range else 1)
            frame.color_trc = transfer
            frame.pts = index if times is None else times[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def numbered_frames(count, height=64, width=96):
    """The grey of a frame's upper half shows its number's tens, and of its lower half the ones."""
    digits = [np.repeat(divmod(index, 10), height // 2)[:, None, None] for index in range(count)]
    return [np.full((height, width, 3), 20 + 18 * rows, np.uint8) for rows in digits]


def write_kitti(folder, frames=9, landmarks=((2.0, -1.0, 20.0),), centre=(170.0, 50.0), images="image_0", baseline=0.0):
    """A drive that bends to the right, past white dots. Names are not padded."""
    (folder / images).mkdir(parents=True)
    intrinsics = np.array([[200, 0, centre[0]], [0, 200, centre[1]], [0, 0, 1]])
    projections = [intrinsics @ np.c_[np.eye(3), [-offset, 0, 0]] for offset in (0, baseline, baseline, baseline)]
    poses = []
    for index in range(frames):
        pose = np.eye(4)
        pose[:3, :3], pose[2, 3] = cv2.Rodrigues(np.array([0, 0.01 * index, 0]))[0], 0.8 * index
        seen = np.c_[landmarks, np.ones(len(landmarks))] @ (projections[int(images[-1])] @ np.linalg.inv(pose)).T
        rows, columns = np.indices((120, 300))
        dot = 255 * np.max([np.exp(-((columns - x / z) ** 2 + (rows - y / z) ** 2) / 18) for x, y, z in seen], axis=0)
        cv2.imwrite(str(folder / images / f"{index + 5}.png"), dot.astype(np.uint8))
        poses.append(pose[:3].ravel())
    np.savetxt(folder / "poses.txt", poses, fmt="%.6e")
    lines = [f"P{index}: " + " ".join(map(str, matrix.ravel())) for index, matrix in enumerate(projections)]
    (folder / "calib.txt").write_text("\n".join(lines) + "\n")
