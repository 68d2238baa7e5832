import socket

import numpy as np
import pytest

from rnngen.data import write_table
from tests.support.page_data import write_record

pytest.importorskip("distributed")
for seed, name in enumerate(("train", "test", "more", "new")):
    write_record(f"{name}.csv", ("pump", "level"), seed)
years = np.arange(200)
counts = 80 + 70 * np.sin(0.57 * years) + np.random.default_rng(0).normal(0, 5, len(years))
write_table("sunspots.csv", ["year", "count"], np.column_stack([1800 + years, counts]))

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
REPLACE = {
    "dask scheduler": f"python -m dask scheduler --port {port} --dashboard-address 127.0.0.1:0",
    "dask worker": "python -m dask worker",
    ":8786": f":{port}",
    "--starts 32": "--starts 2 --max-iter 20",
}
