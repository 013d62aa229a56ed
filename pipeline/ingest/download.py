"""`codrive download-opendv`: fetching the listed videos with yt-dlp."""

import re
import shutil
import subprocess
from pathlib import Path

from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.progress import Progress, say
from codrive.pipeline.ingest.readers.opendv import downloaded, read_list

FORMAT = "bestvideo[height<=1080]/best[height<=1080]"  # no sound, so no merging


def download_opendv(root: Path, mini: bool) -> None:
    """Videos that are there are left alone, so running it again resumes."""
    if not shutil.which("yt-dlp"):
        raise UserError("yt-dlp is not installed: `pip install yt-dlp`.")
    try:
        present = downloaded(root)
        wanted = [entry for entry in read_list(root, mini) if entry.id not in present]
    except BadRecording as error:
        raise UserError(f"{error}.") from error
    failed = 0
    with Progress("Downloading videos", len(wanted)) as progress:
        for entry in wanted:
            folder = root / "videos" / (re.sub(r"\W", "_", entry.channel)[:60] or "_")
            folder.mkdir(parents=True, exist_ok=True)
            options = ["--quiet", "--no-playlist", "--format", FORMAT, "--output", "%(id)s.%(ext)s"]
            link = f"https://www.youtube.com/watch?v={entry.id}"
            result = subprocess.run(["yt-dlp", *options, link], cwd=folder, stderr=subprocess.PIPE, text=True)
            if result.returncode:
                failed += 1
                say(f"{entry.id}: {result.stderr.strip().rpartition(chr(10))[2]}")
            progress.advance(f"{failed} unavailable")
    if wanted and failed == len(wanted) and not present:
        raise UserError("no video could be downloaded.")
