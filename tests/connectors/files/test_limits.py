"""Past each limit comes a refusal, in a process that may not grow by more than 600 MiB."""

import io
import json
import os
import subprocess
import sys
import zipfile

import fastavro
import pyarrow as pa
import pyarrow.orc
import pytest

from tests.connectors.files.writers import WRITERS, as_avro, workbook

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")

MIB = 1 << 20
WIDE = [{f"k{i}": 1 for i in range(20_001)}]
PROGRAM = """
import json, re, resource, sys
import openpyxl, pyarrow.dataset, sklearn.datasets
from streambnc.errors import DataError
from streambnc_connectors.files import FileSource

used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (600 << 20),) * 2)
for path in sys.argv[1:]:
    try:
        print(json.dumps(f"{sum(chunk.table.num_rows for chunk in FileSource([path]).chunks())} rows"))
    except DataError as error:
        print(json.dumps(str(error)))
"""


def changed_workbook(part, change):
    """`change` gives the pieces that replace one part."""
    content = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook(sheet=[["x", "y"], [1, 2]]))) as old,
        zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as file:
                file.writelines(change(old.read(name)) if name.endswith(part) else [old.read(name)])
    return content.getvalue()


def avro_block(codec, data):
    content = io.BytesIO()
    fastavro.writer(content, "long", [], codec, sync_marker=bytes(16))
    fastavro.schemaless_writer(content, "long", 1)
    fastavro.schemaless_writer(content, "bytes", data)
    return content.getvalue() + bytes(16)


def orc(table, **settings):
    pyarrow.orc.write_table(table, content := io.BytesIO(), **settings)
    return content.getvalue()


CASES = {
    "a sheet of 700 MiB": (
        lambda: changed_workbook("sheet1.xml", lambda xml: [xml, *[b" " * MIB] * 700]),
        "the workbook unpacks to more than",
    ),
    "a row far below a sheet's end": (
        lambda: changed_workbook(
            "sheet1.xml", lambda xml: [xml.replace(b'<row r="2"', b'<row r="2000000000"')]
        ),
        "more than 1,048,576 rows",
    ),
    "a sheet that claims every cell": (
        lambda: changed_workbook("sheet1.xml", lambda xml: [xml.replace(b"A1:B2", b"A1:XFD1048576")]),
        "1 rows",
    ),
    "an Avro block of 700 MiB": (
        lambda: avro_block("zstandard", pa.compress(bytes(MIB), "zstd", asbytes=True) * 700),
        "a block unpacks to more than 128 MiB",
    ),
    "an Avro block that claims 2 GiB": (
        lambda: avro_block("snappy", b"\xff\xff\xff\xff\x07" + bytes(9)),
        "a block unpacks to more than 128 MiB",
    ),
    "a long Avro row": (lambda: as_avro([{"x": "a" * 17 * MIB}]), "longer than 16 MiB"),
    "an Avro array of nothing": (
        lambda: as_avro([{"x": []}], x={"type": "array", "items": "null"}),
        "hold nothing",
    ),
    "wide Avro": (lambda: as_avro(WIDE), "more than 20,000 columns"),
    "wide ORC": (lambda: orc(pa.table({"x": [[1] * 20_001]})), "more than 20,000 parts"),
    "an ORC stripe of 800 MiB": (
        lambda: orc(pa.table({"x": pa.chunked_array([pa.repeat(1, MIB)] * 100)})),
        f"{100 * MIB} rows",
    ),
    "a long JSON row": (lambda: b'[{"x": "' + b"a" * 40 * MIB + b'"}]', "longer than 16 MiB"),
    "deep JSON": (lambda: b'[{"x": ' + b"[" * MIB, "nested more than 32 deep"),
    "wide JSON": (lambda: WRITERS["json"](WIDE), "more than 20,000 columns"),
    "wide LIBSVM": (
        lambda: "".join(f"1 {i}:1.5\n" for i in range(30_000)).encode(),
        "more than 20,000 columns",
    ),
    "a high LIBSVM index": (lambda: b"1 1:1 2000000000:1\n", "1 rows"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("limits") / "data" for _ in CASES]
    for path, (content, _) in zip(paths, CASES.values(), strict=True):
        path.write_bytes(content())
    # The system's allocator takes address space only as it needs it, so the cap measures real use.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *paths], capture_output=True, text=True, env=environment, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_limit(outcomes, name):
    assert CASES[name][1] in outcomes[name]
