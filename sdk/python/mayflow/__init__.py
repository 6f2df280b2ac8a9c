"""MapReduce for Python, on your laptop or on Lambda, with no cluster to keep.

Start from a source such as `read_json`, chain the operators of `Dataset`, and end with an action:

    counts = mayflow.read_text("logs/").flat_map(str.split).map(lambda word: (word, 1)).reduce_by_key(operator.add)
    counts.write_json("counts/")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import Error, JobFailed
from ._task.context import Counter, counter, input_file, mock_task, secret, side_file

__all__ = [
    "Client",
    "Columns",
    "Counter",
    "Dataset",
    "Error",
    "Job",
    "JobFailed",
    "Replaced",
    "Status",
    "counter",
    "from_arrow",
    "from_items",
    "input_file",
    "mock_task",
    "read_avro",
    "read_bad_records",
    "read_csv",
    "read_delta",
    "read_files",
    "read_iceberg",
    "read_json",
    "read_parquet",
    "read_text",
    "read_warc",
    "secret",
    "side_file",
    "zip_partitions",
]

if TYPE_CHECKING:
    from ._client import Client
    from ._dataset import Dataset, zip_partitions
    from ._exploring import Columns
    from ._job import Job, Replaced, Status
    from ._sources import (
        from_arrow,
        from_items,
        read_avro,
        read_bad_records,
        read_csv,
        read_delta,
        read_files,
        read_iceberg,
        read_json,
        read_parquet,
        read_text,
        read_warc,
    )
else:
    # Each task's process imports this package, and should not pay for the client's half of it.
    _MODULES = {
        "Client": "._client",
        "Columns": "._exploring",
        "Dataset": "._dataset",
        "Job": "._job",
        "Replaced": "._job",
        "Status": "._job",
        "zip_partitions": "._dataset",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'mayflow' has no attribute {name!r}")
        return getattr(import_module(_MODULES.get(name, "._sources"), __name__), name)

    def __dir__():
        return __all__
