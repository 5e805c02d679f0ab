"""Writes pictures as an MP4 or a GIF, one at a time, so that a long video needs little memory."""

import contextlib
import itertools
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from relive.core.errors import ReliveError, import_extra
from relive.core.output_paths import atomic_output, reporting_write_errors, write_error
from relive.core.types import Array

SUFFIXES = (".mp4", ".gif")
_FASTEST_GIF_FPS = 50  # browsers slow a faster one right down


def find_ffmpeg() -> str:
    """Returns the path of ffmpeg, or raises an error that says how to install it."""
    module = import_extra("imageio_ffmpeg", "Writing a video", "render")
    try:
        return str(module.get_ffmpeg_exe())
    except RuntimeError as error:
        raise ReliveError("Writing a video needs ffmpeg, and none was found. Install it on the PATH.") from error


def write_video(path: Path, pictures: Iterable[Array], fps: float) -> None:
    """Writes uint8 frames, each [height, width, 3], as a video. Any of another size than the first is scaled."""
    ffmpeg = find_ffmpeg()
    pictures = iter(pictures)
    first = next(pictures)
    size = (first.shape[1], first.shape[0])
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{size[0]}x{size[1]}", "-framerate", str(fps), "-i", "-"]
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as partial, tempfile.TemporaryFile() as error_log:
        encoder = subprocess.Popen(
            [ffmpeg, "-v", "error", "-y", *source, *_encoding(path, size, fps), f"file:{partial}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=error_log,
            # Out of reach of Ctrl-C, which a training puts off until it can save. Each system ignores the other's flag.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert encoder.stdin
        try:
            for picture in itertools.chain([first], pictures):
                if picture.shape != first.shape:
                    picture = np.asarray(Image.fromarray(picture).resize(size))
                try:
                    encoder.stdin.write(picture.tobytes())
                except OSError:  # it has ended, and says why below
                    break
        finally:
            with contextlib.suppress(OSError):
                encoder.stdin.close()
            encoder.wait()
        if encoder.returncode:
            error_log.seek(0)
            error = error_log.readline().decode(errors="replace").strip().rstrip(".")
            raise write_error(path, f"ffmpeg failed ({error or f'status {encoder.returncode}'})")


def _encoding(path: Path, size: tuple[int, int], fps: float) -> list[str]:
    if path.suffix.lower() == ".gif":
        thinning = f"fps={_FASTEST_GIF_FPS}," if fps > _FASTEST_GIF_FPS else ""
        # A palette for each frame, since one for all would hold every frame in memory until the end.
        palette = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
        return ["-filter_complex", thinning + palette, "-f", "gif"]
    width, height = (side + side % 2 for side in size)  # players need yuv420p, and that needs even sides
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-pix_fmt", "yuv420p"]
    return ["-vf", f"pad={width}:{height}", *codec, "-movflags", "+faststart", "-f", "mp4"]
