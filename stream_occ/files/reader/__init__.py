"""Reads CSV, TSV, JSON Lines and Parquet, from a file or a pipe, as batches.

`file_reader` detects the format of an `input_stream`. JSON Lines goes to a `Deserializer`.
`csv_table` and `parquet_table` yield chunks of Arrow columns, which `table_decoder` converts.
"""

from stream_occ.files.reader.file_reader import FileReader, open_reader
from stream_occ.files.reader.read_result import ReadResult

__all__ = ["FileReader", "ReadResult", "open_reader"]
