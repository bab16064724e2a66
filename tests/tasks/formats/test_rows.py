import contextlib
import gzip
import io
import json
import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.errors import InputError
from tfrl.tasks.formats import rows
from tfrl.tasks.formats.rows import read_rows

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)
texts = st.text('ab"\\{}[],: \n\r\t\0é\u2028\x85\ufeff😀', max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars, max_size=2)
tables = st.lists(st.dictionaries(texts, values, max_size=3), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "ROWS.TXT"


def read(path, content, chunk=rows._CHUNK):
    path.write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_CHUNK", chunk)
        return [(row.place, row.fields) for row in read_rows(path)]


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


@seeded
@given(
    table=tables,
    array=st.booleans(),
    indent=st.sampled_from([None, 2]),
    escaped=st.booleans(),
    blank=st.integers(0, 2),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    packed=st.booleans(),
    chunk=st.sampled_from([1, 7, 4096]),
)
def test_any_way_of_saving_gives_the_rows_and_their_lines(
    path, table, array, indent, escaped, blank, newline, encoding, packed, chunk
):
    text, expected = "[\n" * array, []
    for index, fields in enumerate(table):
        expected.append((f"line {text.count(chr(10)) + 1}", fields))
        comma = "," * (array and index < len(table) - 1)
        text += json.dumps(fields, indent=indent, ensure_ascii=escaped) + comma + "\n" + " \n" * blank
    content = (text + "]" * array).replace("\n", newline).encode(encoding)
    assert read(path, gzip.compress(content) if packed else content, chunk) == expected


@seeded
@given(tables, st.data())
def test_a_cut_line_is_named_wherever_it_is_cut(path, table, data):
    lines = [json.dumps(fields, ensure_ascii=False) for fields in table]
    index = data.draw(st.integers(0, len(lines) - 1))
    lines[index] = lines[index][: data.draw(st.integers(1, len(lines[index]) - 1))]
    with pytest.raises(InputError, match=rf"ROWS.TXT, line {index + 1}: not a whole JSON object"):
        read(path, "\n".join(lines).encode(), data.draw(st.sampled_from([3, 4096])))


@seeded
@given(tables, st.data())
def test_no_start_of_an_array_reads_as_a_whole_file(path, table, data):
    content = json.dumps(table, indent=1, ensure_ascii=False).encode()
    with pytest.raises(InputError, match=r"ROWS.TXT, line \d+: "):
        read(path, content[: data.draw(st.integers(1, len(content) - 1))])


@seeded
@given(st.sampled_from(["json", "gzip", "parquet"]), st.randoms(use_true_random=False))
def test_damage_gives_rows_or_an_input_error(path, kind, random):
    table = [{"id": str(index), "tests": ["a", "b"], "files": {"a.py": "x"}} for index in range(3)]
    plain = json.dumps(table).encode()
    forms = {"json": plain, "gzip": gzip.compress(plain, mtime=0), "parquet": parquet(pa.Table.from_pylist(table))}
    content = bytearray(forms[kind])
    for _ in range(random.randint(1, 3)):
        content[random.randrange(len(content))] = random.randrange(256)
    with contextlib.suppress(InputError):
        assert all(isinstance(fields, dict) for _, fields in read(path, content))


@seeded
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "id": st.integers(0, 99),
                "tests": st.lists(texts, max_size=2),
                "files": st.fixed_dictionaries({"a.py": texts, "b/c.py": texts}),
            }
        ),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
    st.booleans(),
)
def test_parquet_gives_the_rows_that_were_saved(path, table, as_map, packed):
    schema = pa.schema({"id": pa.int64(), "tests": pa.list_(pa.string()), "files": pa.map_(pa.string(), pa.string())})
    content = parquet(pa.Table.from_pylist(table, schema if as_map else None), row_group_size=2)
    expected = [(f"row {number}", fields) for number, fields in enumerate(table, start=1)]
    assert read(path, gzip.compress(content) if packed else content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[\n{"a": 1},\n{"a": 1\n "b": 2}]', r", line 3: .*Expecting ',' delimiter, on line 4"),
        (b'[\n{"a": 1}\n{"a": 2}]', ", line 3: .*a comma or ]"),
        (b'[{"a": 1},\n 7]', ", line 2: each row must be one JSON object"),
        (b'{}\r\n{}\r\n{"a": "caf\xe9"}\n', ", line 3: not UTF-8"),
        ('{}\n{"a": 1}'.encode("utf-16")[:-1], ", line 2: the file is cut off"),
        (b"id,prompt\n1,x\n", ", line 1: 'id,prompt' is not a JSON object"),
        (b'{"a": ' + b"1" * 5000 + b"}", ", line 1: a number has too many digits"),
        (b'{}\n{"a": ' + b"[" * 64 + b"]" * 64 + b"}", ", line 2: .*deeper than the limit of 64"),
        (b"[" * 1_000_000, ", line 1: .*deeper than the limit of 64"),
        (gzip.compress(b"{}\n" * 99)[:-9], ": the gzip data is cut off"),
        (parquet(pa.table({"a": [1]}))[:-9], ": the Parquet data is cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_place(path, content, message):
    with pytest.raises(InputError, match=f"ROWS.TXT{message}"):
        read(path, content)


def repeated(count, size):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count), pa.array(["x" * size]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b" " * (5 << 20), ": the file is larger than the limit of 4 MiB"),
        (
            lambda: gzip.compress(b"".join(b"%d" % n for n in range(10**5))) * 10,
            ": unpacked, the file is larger than the limit of 4 MiB",
        ),
        (lambda: parquet(pa.table({"a": pa.nulls(10**6, pa.int64())})), ": unpacked, the file is larger"),
        (lambda: parquet(pa.table({"a": repeated(100, 10**5)}), store_schema=False), ": unpacked, the file is larger"),
        (
            lambda: parquet(pa.table({"a": pa.ListArray.from_arrays([0, 100], repeated(100, 10**5))})),
            ": unpacked, the file is larger",
        ),
        (lambda: b'{}\n{"a": "' + b"x" * (3 << 20), ", line 2: the row is larger than the limit of 1 MiB"),
        (lambda: b'{"a": [' + b"1," * (2**19 + 9) + b"1]}", ", line 1: the row is larger"),
        (lambda: parquet(pa.table({"a": ["", "x" * (2 << 20)]})), ", row 2: the row is larger"),
    ],
)
def test_limits_on_size(path, monkeypatch, make, message):
    monkeypatch.setattr(rows, "MAX_BYTES", 4 << 20)
    monkeypatch.setattr(rows, "MAX_ROW", 1 << 20)
    with pytest.raises(InputError, match=f"ROWS.TXT{message}"):
        read(path, make())


def test_a_gzip_bomb_is_refused_long_before_the_limit_on_size(path):
    with pytest.raises(InputError, match="limit of 200 times its size"):
        read(path, gzip.compress(b"\n" * 2**20) * 6000)


def test_joined_files_read_as_one(path):
    part = '{"a": 1}\n'.encode("utf-8-sig")
    assert read(path, gzip.compress(part) * 2) == [("line 1", {"a": 1}), ("line 2", {"a": 1})]


def test_a_pipe_reads(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[gzip.compress(b'{"a": 1}')], daemon=True)
    writer.start()
    assert [row.fields for row in read_rows(tmp_path / "pipe")] == [{"a": 1}]
