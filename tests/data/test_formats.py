import io
import pickle
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile
import xlsxwriter
from numpy.testing import assert_array_equal
from scipy.io import savemat

import rnngen
from rnngen.data import read_records, read_table, write_table
from rnngen.errors import DataError, FileError

U = np.arange(10.0).reshape(5, 2) / 16
Y = -np.arange(5.0) / 8


@pytest.mark.parametrize("name", ["d.mat", "d.npz"])
def test_variables_become_columns(tmp_path, name):
    path = tmp_path / name
    variables = {"u": U, "y": Y, "Ts": 0.1, "short": Y[:3], "wide": U.T, "z": Y * 1j}
    savemat(path, variables) if name == "d.mat" else np.savez(path, **variables)
    for columns in [(), ("u", "Y"), (["u[1]", "u[2]"], 3)]:
        (record,) = read_records(path, *columns)
        assert record.input_names == ("u[1]", "u[2]")
        assert_array_equal(record.u, U)
        assert_array_equal(record.y[:, 0], Y)
    for output, message in [("short", "short has 3"), ("wide", "transposed"), ("z", "not a number")]:
        with pytest.raises(DataError, match=message):
            read_records(path, "u", output)


def test_a_matlab_struct(tmp_path):
    savemat(tmp_path / "d.mat", {"run": {"u": U, "y": Y, "note": "text"}})
    assert_array_equal(read_records(tmp_path / "d.mat", "run.u", "run.y")[0].u, U)


def test_npy(tmp_path):
    np.save(tmp_path / "m.npy", np.c_[U, Y])
    np.save(tmp_path / "s.npy", np.arange(4, dtype=np.uint8))
    assert_array_equal(read_records(tmp_path / "m.npy", "2,1", 3)[0].u, U[:, ::-1])
    np.save(tmp_path / "t.npy", U.T)
    with pytest.raises(DataError, match="transposed"):
        read_records(tmp_path / "t.npy", 1, 2)
    (series,) = read_records(tmp_path / "s.npy")
    assert (series.u.shape, series.y.dtype, series.y.shape) == ((4, 0), np.float64, (4, 1))


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([1.0, 2.0], dtype=object))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Y))
    for name in ["objects.npy", "pickle.npy"]:
        with pytest.raises(DataError, match=name):
            read_table(tmp_path / name)


@pytest.mark.parametrize("suffix", ["mat", "npz", "wav", "xlsx", "csv"])
@pytest.mark.parametrize("content", [b"", b"PK" + bytes(range(256))])
def test_damaged_files(tmp_path, suffix, content):
    (tmp_path / f"d.{suffix}").write_bytes(content)
    with pytest.raises(DataError, match=rf"d\.{suffix}"):
        read_table(tmp_path / f"d.{suffix}")


def test_wav_files_pair_up(tmp_path):
    source, target, other = (tmp_path / name for name in ["in.wav", "out.WAV", "other.wav"])
    soundfile.write(source, np.c_[U[:, 0], U[:, 0]], 8000, subtype="PCM_24")
    soundfile.write(target, Y, 8000)
    soundfile.write(other, U, 44100)
    first, _ = read_records([source, target] * 2)
    assert_array_equal(np.hstack([first.u, first.y]), np.c_[U[:, 0], Y])
    assert first.sample_time == 1 / 8000
    assert_array_equal(read_records(other)[0].y, U)
    assert [record.u.shape for record in read_records([source, target], [])] == [(5, 0), (5, 0)]
    (lone,) = read_records(source, first.input_names, first.output_names, outputs_optional=True)
    assert lone.y is None
    assert_array_equal(lone.u, first.u)
    with pytest.raises(DataError, match=r"8000 Hz and .* 44100 Hz"):
        read_records([source, other])
    with pytest.raises(DataError, match="no target"):
        read_records([source, target, other])


def test_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([["Run 3"], [], ["u", "y"], ["V", "m"], [0.1, None], [2, 1e-9], []]):
            sheet.write_row(n, 1, row)
    (record,) = read_records(tmp_path / "d.xlsx")
    assert_array_equal(np.hstack([record.u, record.y]), [[0.1, np.nan], [2, 1e-9]])


def test_a_workbook_names_its_doubts_by_row_and_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Exported today")
        book.add_worksheet().write_row(0, 0, [1, 2])
    with pytest.raises(DataError, match=r"the sheet 'Sheet2', and no other of \['Notes', 'Sheet2'\]"):
        read_records(tmp_path / "d.xlsx")
    pd.DataFrame(U).to_excel(tmp_path / "d.xlsx", index=False, engine="xlsxwriter")
    assert_array_equal(read_records(tmp_path / "d.xlsx", 0, 1)[0].y, U[:, 1:])
    with pytest.raises(DataError, match="row 1: '0,1' could be"):
        read_records(tmp_path / "d.xlsx", 1, 2)


def workbook(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.hide() if name in hidden else sheet.activate()
            for n, row in enumerate(rows):
                sheet.write_row(n, 0, row)
    return path


def test_the_visible_sheet_with_the_columns_is_read(tmp_path):
    run = [["u", "y"], [950, 1], [1.025, 2]]
    sheets = {"Old": [["u", "y"], [9, 9]], "Cover": [["cell", "Ah"], [7, 2.9]], "Run": run}
    path = workbook(tmp_path / "d.xlsx", sheets, hidden=["Old"])
    assert_array_equal(read_records(path, "u", "y")[0].u, [[950], [1.025]])
    assert_array_equal(read_records(path, sheet="old")[0].u, [[9]])
    assert_array_equal(read_records(path, "cell", "Ah", sheet=1)[0].u, [[7]])
    with pytest.raises(DataError, match=r"no sheet 'Third'.*'Cover'"):
        read_records(path, sheet="Third")
    with pytest.warns(rnngen.Warning, match="The first is read"):
        read_records(workbook(path, {"A": run, "B": run}))
    with pytest.raises(DataError, match=r"\['Summary', 'Run'\] all have the columns"):
        read_records(workbook(path, {"Summary": run[:2], "Run": run + run[1:] * 20}))


def test_a_formula_needs_its_stored_value(tmp_path):
    rows = [["u", "y", "z"], [1, 2, "=A2*2"], [3, 4, "=A3*2"]]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "empty.xlsx")
    for path in tmp_path / "empty.xlsx", workbook(tmp_path / "zeros.xlsx", {"A": rows}):
        assert_array_equal(read_records(path)[0].y, [[2], [4]])
        with pytest.raises(DataError, match=r"row 2, column 3 \(z\).* no stored value"):
            read_records(path, "u", "z")
    with xlsxwriter.Workbook(tmp_path / "stored.xlsx") as book:
        (sheet := book.add_worksheet()).write(0, 0, "y")
        for row, value in enumerate([0, "#DIV/0!", 6], 1):
            sheet.write_formula(row, 0, "=1/B1", None, value)
    assert_array_equal(read_records(tmp_path / "stored.xlsx")[0].y[:, 0], [0, np.nan, 6])


def cells(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


def structs(names, *items):
    return np.array(list(items), [(name, object) for name in names])


@pytest.mark.parametrize(
    ("variables", "lengths"),
    [
        ({"run": {"u": U[:, 0], "y": Y, "note": "text"}, "other": cells("a", {"b": 1}, U)}, [5]),
        ({"u": cells(U[:3, 0], U[3:, 0]), "y": cells(Y[:3], Y[3:])}, [3, 2]),
        ({"runs": structs("uy", (U[:3, 0], Y[:3]), (U[3:, 0], Y[3:]))}, [3, 2]),
        ({"runs": cells({"u": U[:3, 0], "y": Y[:3]}, {"u": U[3:, 0], "y": Y[3:]})}, [3, 2]),
        ({"log": structs("uy", *zip(U[:, 0], Y, strict=True))}, [5]),
        ({"out": {"signals": structs(["values", "label"], (U[:, 0], "u"), (Y, "y"))}}, [5]),
    ],
    ids=["struct", "cells", "struct array", "cells of structs", "a struct for each sample", "Simulink"],
)
def test_matlab_containers(tmp_path, variables, lengths):
    savemat(tmp_path / "d.mat", variables)
    records = read_records(tmp_path / "d.mat", "u", "y")
    assert [len(record.u) for record in records] == lengths
    assert_array_equal(np.vstack([np.hstack([r.u, r.y]) for r in records]), np.c_[U[:, 0], Y])


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_tables(tmp_path, version, monkeypatch):
    matio = pytest.importorskip("matio")
    table = pd.DataFrame({"u": U[:, 0], "y": Y}, pd.Index(2 * np.arange(5).astype("m8[s]"), name="Time"))
    matio.save_to_mat(tmp_path / "d.mat", {"run": table, "a": U, "b": Y}, version=version)
    (record,) = read_records(tmp_path / "d.mat", "run.u", "run.y")
    assert_array_equal(np.hstack([record.u, record.y]), table)
    assert record.sample_time == 2
    monkeypatch.setitem(sys.modules, "matio", None)
    with pytest.raises(rnngen.Error, match="pip install mat-io"):
        read_records(tmp_path / "d.mat", "run.u", "run.y")
    if version == "v7":
        assert_array_equal(read_records(tmp_path / "d.mat", "a", "b")[0].u, U)


def test_matlab_text(tmp_path):
    np.savetxt(tmp_path / "plain.mat", U)
    assert_array_equal(read_records(tmp_path / "plain.mat", 1, 2)[0].y, U[:, 1:])
    entry = "# name: {}\n# type: matrix\n# rows: {}\n# columns: {}\n{}\n\n".format
    text = "# name: Ts\n# type: scalar\n0.1\n\n" + entry("u", 2, 2, " 1 2\n 3 4") + entry("y", 1, 2, " NA 6")
    (tmp_path / "octave.mat").write_text(text)
    (record,) = read_records(tmp_path / "octave.mat")
    assert_array_equal(np.hstack([record.u, record.y]), [[1, 2, np.nan], [3, 4, 6]])


def test_an_unchosen_entry_never_blocks_a_file(tmp_path):
    np.savez(tmp_path / "d.npz", u=U, y=Y, settings={"gain": 2}, cube=np.ones((2, 3, 4)))
    assert_array_equal(read_records(tmp_path / "d.npz")[0].u, U)
    with pytest.raises(DataError, match="settings cannot be read"):
        read_records(tmp_path / "d.npz", "settings", "y")


def test_parquet_polars_and_series(tmp_path):
    pytest.importorskip("pyarrow")
    polars = pytest.importorskip("polars")
    stamps = pd.date_range("2024", periods=5, freq="250ms", tz="Europe/Oslo")
    frame = pd.DataFrame({"u": U[:, 0], "y": Y, "tags": [[1, 2]] * 5}, stamps)
    frame.to_parquet(tmp_path / "d.parquet")
    other = polars.from_pandas(frame.reset_index())
    for source in tmp_path / "d.parquet", frame, other, other.lazy(), other.to_arrow():
        (record,) = read_records(source)
        assert_array_equal(np.hstack([record.u, record.y]), np.c_[U[:, 0], Y])
        assert record.sample_time == 0.25
    for series in frame["y"], pd.Series(Y), other["y"]:
        assert_array_equal(read_records(series)[0].y[:, 0], Y)


def test_a_wav_pair_may_differ_a_little_in_length(tmp_path):
    pair = [tmp_path / "in.wav", tmp_path / "out.wav"]
    for path, length in zip(pair, (103, 100), strict=True):
        soundfile.write(path, np.arange(length) / 128, 8000)
    with pytest.warns(rnngen.Warning, match="103 samples at 8000 Hz and 100"):
        (trimmed,), (whole,) = read_records(pair), read_records(pair, outputs_optional=True)
    assert_array_equal(trimmed.u, trimmed.y)
    assert (len(trimmed.u), len(whole.u), np.isnan(whole.y).sum()) == (100, 103, 3)
    soundfile.write(pair[1], np.zeros(50), 8000)
    with pytest.raises(DataError, match="same length"):
        read_records(pair)


@pytest.mark.parametrize("sample_time", [0.4, 0.003, 4])
def test_a_wav_file_never_changes_the_sample_time(tmp_path, sample_time):
    with pytest.raises(DataError, match="whole number of samples"):
        write_table(tmp_path / "o.wav", ["y"], Y, sample_time=sample_time)


def test_a_masked_output_is_missing():
    (record,) = read_records({"u": [1, 2], "y": np.ma.masked_equal([3, -999], -999)})
    assert_array_equal(record.y, [[3], [np.nan]])


def test_dataframes():
    frame = pd.DataFrame(
        {"t": pd.date_range("2024", periods=2), "u": [1.0, 2], "y": pd.array([None, 3], dtype="Int64")}
    )
    (record,) = read_records(frame)
    assert_array_equal(np.hstack([record.u, record.y]), [[1, np.nan], [2, 3]])
    assert not np.shares_memory(record.u, frame["u"].to_numpy())
    with pytest.raises(DataError, match=r"row 1, column 1 \(t\): '2024"):
        read_records(frame, "t", "y")
    assert_array_equal(read_records(pd.DataFrame(U), 0, 1)[0].y, U[:, 1:])


def test_defaults_must_agree_between_records():
    with pytest.raises(DataError, match="u2, u1, y"):
        read_records([{"u1": Y, "u2": Y, "y": Y}, {"u2": Y, "u1": Y, "y": Y}])


@pytest.mark.parametrize("name", ["o.csv", "o.tsv"])
@pytest.mark.parametrize(
    "names", [("y",), ("2",), ("flow rate",), ("=1+1", 'a,"b"'), ("NA", "#x", "3", "°C", "@b, -1")]
)
def test_text_round_trips(tmp_path, name, names):
    values = np.random.default_rng(0).normal(size=(4, len(names)))
    values[1] = np.nan
    write_table(tmp_path / name, names, values)
    (record,) = read_records(tmp_path / name, [], names)
    assert record.output_names == names
    assert_array_equal(record.y, values)


def test_written_numbers_read_back_bit_for_bit():
    values = np.frombuffer(np.random.default_rng(0).bytes(8 * 24_000)).reshape(2, -1).T.copy("F")
    values[:3] = [[np.inf, -0.0], [np.nan, -np.inf], [5e-324, 1e22]]
    write_table(stream := io.StringIO(), ["a", "b"], values, header=False)
    assert [repr(float(cell)) for cell in stream.getvalue().replace(",", " ").split()] == [
        repr(value) for value in values.ravel().tolist()
    ]


def test_a_stream_gets_csv_without_formulas():
    stream = io.StringIO()
    write_table(stream, ["\t=A1", "a;@b"], [[0.1, -2]])
    write_table(stream, ["a", "b"], [[3, 4]], header=False)
    assert stream.getvalue() == "'=A1,\"a;'@b\"\n0.1,-2.0\n3.0,4.0\n"


@pytest.mark.parametrize("name", ["o.npy", "o.wav"])
def test_binary_round_trips_without_clipping(tmp_path, name):
    write_table(tmp_path / name, ["a", "b"], U * 8, sample_time=1 / 44100)
    assert_array_equal(read_table(tmp_path / name).samples([0, 1]).values, U * 8)


def test_a_refused_write_keeps_the_old_file(tmp_path):
    (tmp_path / "o.wav").write_text("old")
    with pytest.raises(DataError, match="sample time"):
        write_table(tmp_path / "o.wav", ["y"], Y)
    with pytest.raises(FileError, match="choose"):
        write_table(tmp_path / "o.mat", ["y"], Y)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("o.wav", "old")]


def test_a_plain_csv_needs_no_heavy_import(tmp_path):
    (tmp_path / "d.csv").write_text("u,y\n1.5,2\n")
    code = "import sys, rnngen.data; rnngen.data.read_records('d.csv'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"pandas", "scipy", "narwhals", "soundfile"} & set(loaded)
