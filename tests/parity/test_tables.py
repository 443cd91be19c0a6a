"""The rows of Parquet, Arrow, CSV and TSV files against pyarrow's and those of Python's csv."""

import csv
import datetime
import decimal
import json
import math
import random
import subprocess
import zlib

import pyarrow as pa
from pyarrow import feather, parquet
from support import BIN, DATA, Case

ROWS = 700


def plain(value, kind):
    """A value of pyarrow's as dump_rows prints it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if pa.types.is_map(kind):
        return {str(key): plain(item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [plain(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {name: plain(item, kind.field(name).type) for name, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"{len(value)} bytes, {zlib.crc32(value)}"
    if isinstance(value, datetime.datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}" + (f".{value.microsecond:06}" if value.microsecond else "")
    if isinstance(value, datetime.date) or value in (math.inf, -math.inf, 2**64 - 1):
        return str(value)
    return float(value) if isinstance(value, decimal.Decimal) else value


def rows_of(table):
    return [plain(row, pa.struct(table.schema)) for row in table.to_pylist()]


def every_type(rows=ROWS):
    draw = random.Random(0)

    def maybe(make):
        return lambda: None if draw.random() < 0.15 else make()

    def some(make):
        return maybe(lambda: [make() for _ in range(draw.randrange(4))])

    def among(*values):
        return maybe(lambda: draw.choice(values))

    def whole(bits, signed=True):
        return maybe(lambda: draw.getrandbits(bits) - (2 ** (bits - 1) if signed else 0))

    text = maybe(lambda: "".join(draw.choices('ab \n"é你😀', k=draw.randrange(30))))
    real = maybe(lambda: draw.gauss(0, 100))
    turn = maybe(lambda: {"role": among("user", "assistant")(), "calls": some(lambda: {"id": whole(8)()})()})
    moment = maybe(lambda: datetime.datetime(1960, 1, 1) + datetime.timedelta(0, draw.getrandbits(32), 0, 5))
    turn_type = pa.struct([("role", pa.string()), ("calls", pa.list_(pa.struct([("id", pa.int8())])))])
    columns = {
        "flag": (pa.bool_(), among(True, False)),
        "i8": (pa.int8(), whole(8)),
        "i32": (pa.int32(), whole(32)),
        "i64": (pa.int64(), whole(64)),
        "u32": (pa.uint32(), whole(32, signed=False)),
        "u64": (pa.uint64(), among(0, 2**63 - 1, 2**64 - 1)),
        "f16": (pa.float16(), among(0.5, -3.0, 1024.0)),
        "f32": (pa.float32(), real),
        "f64": (pa.float64(), among(1e300, 0.1, math.nan, -math.inf)),
        "text": (pa.string(), text),
        "large": (pa.large_string(), text),
        "view": (pa.string_view(), text),
        "bytes": (pa.binary(), maybe(lambda: draw.randbytes(draw.randrange(9)))),
        "fixed": (pa.binary(3), maybe(lambda: draw.randbytes(3))),
        "money": (pa.decimal128(9, 2), maybe(lambda: decimal.Decimal(draw.randrange(-9999, 9999)) / 100)),
        "day": (pa.date32(), among(datetime.date(1950, 2, 3), datetime.date(2026, 12, 31))),
        "moment": (pa.timestamp("us"), moment),
        "nothing": (pa.null(), lambda: None),
        "category": (pa.dictionary(pa.int8(), pa.string()), among("x", "y", "z")),
        "turns": (pa.list_(turn_type), some(turn)),
        "grid": (pa.large_list(pa.list_(pa.int32())), some(some(whole(32)))),
        "pair": (pa.list_(pa.float64(), 2), lambda: [real(), real()]),
        "map": (pa.map_(pa.string(), pa.int64()), maybe(lambda: {"a": whole(9)(), "b": 1})),
    }
    return pa.table(
        {name: pa.array([make() for _ in range(rows)], kind) for name, (kind, make) in columns.items()}
    )


def parquet_options():
    delta = {"i32": "DELTA_BINARY_PACKED", "i64": "DELTA_BINARY_PACKED", "flag": "RLE"}
    delta |= {"text": "DELTA_BYTE_ARRAY", "fixed": "DELTA_BYTE_ARRAY", "large": "DELTA_LENGTH_BYTE_ARRAY"}
    delta |= dict.fromkeys(["f32", "f64", "f16", "u32"], "BYTE_STREAM_SPLIT")
    for version, compression in [("1.0", "snappy"), ("2.0", "zstd"), ("1.0", "gzip"), ("2.0", "none")]:
        common = {"data_page_version": version, "compression": compression, "row_group_size": 300}
        common |= {"data_page_size": 200, "write_batch_size": 70}
        yield common | {"dictionary_pagesize_limit": 500, "write_page_checksum": version == "2.0"}
        yield common | {"use_dictionary": False, "column_encoding": delta}
    yield {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False}
    yield {"store_decimal_as_integer": True, "use_dictionary": False, "compression": "lz4"}


def read_with_pyarrow(path):
    if path.suffix == ".parquet":
        return parquet.ParquetFile(path).read()
    return pa.ipc.open_stream(path).read_all()


class Rows(Case):
    def dump(self, path, *column):
        return subprocess.run([BIN / "dump_rows", path, *column], capture_output=True, check=False)

    def assert_rows(self, path, expected, *column):
        result = self.dump(path, *column)
        self.assertEqual(result.returncode, 0, result.stderr)
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        self.assertEqual(len(rows), len(expected))
        for own, other in zip(rows, expected, strict=True):
            self.assertEqual(own, other)

    def assert_refused(self, path, saying):
        result = self.dump(path)
        self.assertEqual(result.returncode, 2)
        self.assertRegex(result.stderr.decode(), f"{path.name}.*{saying}")

    def test_parquet_in_every_encoding(self):
        table, path = every_type(), self.folder / "a.parquet"
        expected = rows_of(table)
        for options in parquet_options():
            with self.subTest(options):
                parquet.write_table(table, path, **options)
                self.assert_rows(path, expected)
                self.assert_rows(path, [{"turns": row["turns"]} for row in expected], "turns")

    def test_arrow_streams_and_files(self):
        table, path = every_type().slice(3), self.folder / "a.arrow"
        expected = rows_of(table)
        for new in (pa.ipc.new_stream, pa.ipc.new_file):
            for compression in (None, "lz4", "zstd"):
                with self.subTest(new=new.__name__, compression=compression):
                    with new(
                        path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
                    ) as out:
                        out.write_table(table, 300)
                    self.assert_rows(path, expected)
                    self.assert_rows(path, [{"map": row["map"]} for row in expected], "map")

    def test_what_is_not_supported_is_refused_only_if_it_is_read(self):
        table = pa.table({"when": [datetime.time(1)], "text": ["a"]})
        for write, name in [(parquet.write_table, "a.parquet"), (feather.write_feather, "a.feather")]:
            write(table, self.folder / name)
            self.assert_refused(self.folder / name, '"when" holds times of day')
            self.assert_rows(self.folder / name, [{"text": "a"}], "text")
        parquet.write_table(table.select(["text"]), self.folder / "b.parquet", compression="brotli")
        self.assert_refused(self.folder / "b.parquet", "Brotli")

    def test_csv_as_python_writes_it(self):
        draw = random.Random(1)
        cells = [
            ["".join(draw.choices('ab ,;\t"\r\né', k=draw.randrange(9))) for _ in "ab"] for _ in range(ROWS)
        ]
        rows = [[str(i), *row] for i, row in enumerate(cells)]
        for name, delimiter in [("a.csv", ","), ("b.csv", ";"), ("c.tsv", "\t"), ("d.csv", "\t")]:
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
                with self.subTest(name=name, quoting=quoting):
                    with (self.folder / name).open("w", newline="") as file:
                        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(["nab", *rows])
                    expected = [
                        {key: cell or None for key, cell in zip("nab", row, strict=True)} for row in rows
                    ]
                    self.assert_rows(self.folder / name, expected)

    def test_published_files(self):
        if not DATA:
            self.skipTest("MPDIST_DATA is not set")
        folders = [DATA / "columnar", DATA / "parquet-testing"]
        paths = [path for top in folders for path in top.rglob("*") if path.suffix in (".parquet", ".arrow")]
        self.assertTrue(paths)
        for path in paths:
            with self.subTest(path.name):
                self.assert_rows(path, rows_of(read_with_pyarrow(path)))
        for path in (DATA / "banking77").glob("*.csv"):
            with self.subTest(path.name), path.open(newline="") as file:
                self.assert_rows(path, list(csv.DictReader(file)))
