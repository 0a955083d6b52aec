"""Standard error while a file is read: the progress bar and the row errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from stream_occ.files.reader import FileReader, ReadResult

MAX_PRINTED_ERRORS = 100

_PROGRESS_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"


class Console:
    """Reports the progress of `reader`. There is a progress bar only on a terminal."""

    def __init__(self, reader: FileReader) -> None:
        self.row_count = 0
        self._reader = reader
        self._error_count = 0
        self._progress_bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            bar_format = "{desc}" if reader.stream.is_pipe else _PROGRESS_BAR_FORMAT
            self._progress_bar = tqdm(total=1, leave=False, bar_format=bar_format)

    def report_progress(self, result: ReadResult) -> None:
        """Print the errors of `result`, up to MAX_PRINTED_ERRORS in total, and advance the bar."""
        reader = self._reader
        for line, message in result.errors[: max(MAX_PRINTED_ERRORS - self._error_count, 0)]:
            self.print_message(f"{reader.stream.name}, {reader.position_unit} {line}: {message}")
        self._error_count += len(result.errors)
        self.row_count += len(result.rows)
        if self._progress_bar is not None:
            self._progress_bar.set_description_str(f"{self.row_count:,} rows", refresh=False)
            self._progress_bar.update(reader.get_progress() - self._progress_bar.n)

    def print_message(self, message: str) -> None:
        """Print `message` to standard error, above the progress bar."""
        with self.hide_progress_bar():
            print(message, file=sys.stderr)

    @contextmanager
    def hide_progress_bar(self) -> Iterator[None]:
        """Clear the progress bar while the body writes to the terminal, then redraw it."""
        if self._progress_bar is not None:
            self._progress_bar.clear()
        yield
        if self._progress_bar is not None:
            self._progress_bar.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
            self._progress_bar = None
        if self._error_count > MAX_PRINTED_ERRORS:
            self.print_message(
                f"{self._error_count - MAX_PRINTED_ERRORS:,} more errors are not shown"
            )
