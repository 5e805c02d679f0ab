"""TensorBoard events, written as they come. torch's own writer would add a thread and a slow import."""

import io
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from relive.core.files import reporting_save_errors
from relive.core.types import Array, Arrays

_BINS = 24


class TensorBoardWriter:
    """Writes one TensorBoard event file."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """Opens it. TensorBoard drops what earlier files hold from `first_step` on, which a resume takes again."""
        self._start_file(folder)
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _start_file(self, folder: Path) -> None:
        with reporting_save_errors(folder):
            folder.mkdir(exist_ok=True)
            # TensorBoard reads files in the order of their names, and the last start's clock may have been ahead.
            matches = (re.fullmatch(r"events\.out\.tfevents\.(\d+)\.relive", file.name) for file in folder.iterdir())
            stamp = max([int(time.time()), *(int(match[1]) + 1 for match in matches if match)])
            self._path = folder / f"events.out.tfevents.{stamp:010}.relive"
            self._append(Event(file_version="brain.Event:2"))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._add(step, [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])

    def add_histograms(self, step: int, arrays: Arrays) -> None:
        values = []
        for tag, array in arrays.items():
            numbers = array[np.isfinite(array)].astype(np.float64)  # the next update reports any that are not
            if not numbers.size:
                continue
            counts, edges = np.histogram(numbers, _BINS)
            histogram = HistogramProto(
                min=numbers.min(), max=numbers.max(), num=numbers.size, sum=numbers.sum(),
                sum_squares=np.square(numbers).sum(), bucket_limit=edges.tolist(), bucket=[0, *counts.tolist()],
            )  # fmt: skip
            values.append(Summary.Value(tag=tag, histo=histogram))
        self._add(step, values)

    def add_image(self, step: int, tag: str, image: Array) -> None:
        """Writes `image`, [height, width] or [height, width, 3], stretched from black to white."""
        from PIL import Image

        shades = (image - image.min()) / (np.ptp(image) or 1)
        png = io.BytesIO()
        Image.fromarray((255 * shades).round().astype(np.uint8)).save(png, "PNG")
        picture = Summary.Image(height=image.shape[0], width=image.shape[1], encoded_image_string=png.getvalue())
        self._add(step, [Summary.Value(tag=tag, image=picture)])

    def _add(self, step: int, values: list[Any]) -> None:
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Any) -> None:
        with reporting_save_errors(self._path):
            try:
                self._append(event)
            except PermissionError:  # another program holds the file, and TensorBoard reads on in the next
                self._start_file(self._path.parent)
                self._append(event)

    def _append(self, event: Any) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
