"""Binary tables: Parquet, Feather and Arrow IPC through Arrow, Stata and SPSS through pandas."""

from dataclasses import replace
from typing import Any

from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import File, file_format
from gpubound.cli.files.guards import require_memory, translate_errors
from gpubound.validation.cells import Cells
from gpubound.validation.frames import read_cells


@file_format("a Parquet file", "typed", ".parquet .pq", rb"PAR1[\x00\x15]")
def read_parquet(file: File) -> Cells:
    import pyarrow.parquet

    from gpubound.cli.files.arrow import to_cells

    with translate_errors("Parquet file"), pyarrow.parquet.ParquetFile(file.path) as reader:
        groups = list(map(reader.metadata.row_group, range(reader.metadata.num_row_groups)))
        count = sum(
            group.column(j).num_values for group in groups for j in range(group.num_columns)
        )
        byte_count = sum(group.total_byte_size for group in groups)
        require_memory(max(24 * count, 2 * byte_count), f"{count:,} values")
        return to_cells(reader.read())


@file_format(
    "a Feather or Arrow file", "typed", ".feather .arrow .arrows .ipc", rb"ARROW1\x00|\xff{4}"
)
def read_feather(file: File) -> Cells:
    import pyarrow as pa

    from gpubound.cli.files.arrow import to_cells

    with translate_errors("Feather or Arrow file"), pa.OSFile(str(file.path)) as stream:
        if stream.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(stream)
            source = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stream.seek(0)
            source = reader = pa.ipc.open_stream(stream)
        batches, byte_count = [], 0
        for batch in source:  # the format does not store its uncompressed size
            batches.append(batch)
            byte_count += batch.nbytes
            require_memory(2 * byte_count, f"{byte_count / 1e9:.1f} GB of columns or more")
        return to_cells(pa.Table.from_batches(batches, reader.schema))


@file_format("a Stata file", "typed", ".dta", rb"<stata_dta>")
def read_stata(file: File) -> Cells:
    import pandas as pd

    require_memory(16 * file.path.stat().st_size, "this table")
    with translate_errors("Stata file"), pd.read_stata(file.path, iterator=True) as reader:
        frame, by_set = reader.read(convert_categoricals=False), reader.value_labels()
        # pandas has no public mapping from a variable to its set of value labels.
        sets = zip(frame.columns, reader._lbllist, strict=True)
        return _convert_frame(frame, {name: by_set.get(key, {}) for name, key in sets})


@file_format("an SPSS file", "typed", ".sav .zsav", rb"\$FL[23]")
def read_spss(file: File) -> Cells:
    import pandas as pd

    with translate_errors("SPSS file"):
        metadata = import_extra("pyreadstat").read_sav(file.path, metadataonly=True)[1]
        cell_count = (metadata.number_rows or 0) * metadata.number_columns
        require_memory(32 * cell_count, f"{cell_count:,} cells")
        return _convert_frame(
            pd.read_spss(file.path, convert_categoricals=False), metadata.variable_value_labels
        )


def _convert_frame(frame: Any, value_labels: dict[str, dict[Any, str]]) -> Cells:
    """A variable is categorical only if all its values have labels."""
    for name, labels in value_labels.items():
        if labels and frame[name].dropna().isin(labels).all():
            frame[name] = frame[name].map(labels).astype("category")
    if frame.empty:
        raise ValueError("it has no rows of data")
    cells = read_cells(frame.replace("", None))[0]  # both formats store a missing string as ""
    return replace(cells, rows=cells.rows + 1)
