"""`codrive download-opendv`: fetching the listed videos with yt-dlp."""

import re
import shutil
import subprocess
from pathlib import Path

from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.progress import Progress, say
from codrive.pipeline.ingest.readers.opendv import Entry, downloaded, read_list

HEIGHTS = "[height>=720][height<=1080]"  # OpenDV asks for at least 720p
OPTIONS = [
    *("--quiet", "--no-playlist", "--output", "%(id)s.%(ext)s"),
    *("--format", f"bestvideo{HEIGHTS}/best{HEIGHTS}"),  # no sound, so no merging
    "--abort-on-unavailable-fragments",  # by default they are skipped, which leaves unmarked cuts
]
RATE_LIMIT = re.compile(r"Error 429|too many requests|rate.limit|not a bot|try again later", re.IGNORECASE)
GONE = re.compile(r"video (is )?(unavailable|private|not available)|private video|removed|terminated", re.IGNORECASE)


def download_opendv(root: Path, mini: bool) -> None:
    """Videos that are there are left alone, so running it again resumes."""
    if not shutil.which("yt-dlp"):
        raise UserError("yt-dlp is not installed: `pip install yt-dlp`.")
    try:
        present = downloaded(root)
        wanted = [entry for entry in read_list(root, mini) if entry.id not in present]
    except BadRecording as error:
        raise UserError(f"{error}.") from error
    gone = 0
    failed = 0
    with Progress("Downloading videos", len(wanted)) as progress:
        for entry in wanted:
            if failure := _download(entry, root):
                if RATE_LIMIT.search(failure):
                    raise UserError(f"YouTube is limiting this machine's downloads: {failure}\nRun this again later.")
                say(f"{entry.id}: {failure}")
                if GONE.search(failure):
                    gone += 1
                else:
                    failed += 1
            progress.advance(f"{gone} no longer on YouTube, {failed} failed")
    if failed:
        raise UserError(f"{failed} video(s) could not be fetched whole, in 720p or more. Run this again to retry them.")
    if wanted and gone == len(wanted) and not present:
        raise UserError("no video could be downloaded.")


def _download(entry: Entry, root: Path) -> str | None:
    """yt-dlp's last line, if it fails."""
    folder = root / "videos" / (re.sub(r"\W", "_", entry.channel)[:60] or "_")
    folder.mkdir(parents=True, exist_ok=True)
    link = f"https://www.youtube.com/watch?v={entry.id}"
    result = subprocess.run(["yt-dlp", *OPTIONS, link], cwd=folder, stderr=subprocess.PIPE, text=True)
    if not result.returncode:
        return None
    return result.stderr.strip().rpartition("\n")[2] or f"yt-dlp ended with status {result.returncode}"
