import io
import os
import re
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rnngen.data import read_records, read_table, stream_records
from rnngen.errors import DataError, FileError, OptionError

NAN = np.nan


class Trickle(io.StringIO):
    """Gives one line at a time, as a slow pipe does."""

    def seekable(self):
        return False


def stacked(records):
    return np.vstack([np.hstack([record.u, record.y]) for record in records])


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "d.csv").write_bytes(text.encode(encoding))
        return tmp_path / "d.csv"

    return save


@pytest.fixture(params=["file", "stream"])
def read(request, save):
    if request.param == "file":
        return lambda text, *columns: stacked(read_records(save(text), *columns))
    return lambda text, *columns: stacked(stream_records(Trickle(text, newline=None), *columns))


@pytest.mark.parametrize(
    "text",
    [
        "u,y\n1.5,2\n-3,4.25",
        "\ufeffu,y\r\n1.5,2\r\n-3,4.25\r\n\r\n",
        "u,y\r1.5,2\r-3,4.25\r",
        '"u","y","Ts",\n1.5,2,4,\n-3,4.25,,\n\n',
        " U , Y \n1.5, 2\n-3, 4.25\n",
        "y|u\n2|1.5\n4.25|-3\n",
        "u;y\n1,5;2\n-3;4,25\n",
        "u\ty\n1,5\t2\n-3\t4,25\n",
        "u y\n1,5 2\n-3 4,25\n",
        'u,y\n"1,5","2"\n"-3","4,25"\n',
        "  u     y\n  1.5D0   2\n −3\t4.25\n",
        "# made today\n# u y\n1.5 2\n# paused\n-3 4.25\n",
        "Tank test, run 3\n\nu;y\nV;m\n1,5;2\n\n-3;4,25\n;\n",
        "sep=;\nu;y\n1.5;2\n-3;4.25\n",
        "Operator,Ann\nRate,1000\nu,y\n1.5,2\n-3,4.25\n",
        "Rate,1000,\nt,u,y\ns,1/s,-\n0,1.5,2\n1,-3,4.25\n",
        "In,Out\nu,y\n1.5,2\n  \n-3,4.25\n",
        "u (V),y [m]\n1.5,2\n-3,4.25\n",
        ",u,y\n0,1.5,2\n1,-3,4.25\n",
        "t,u,y,note\n2024-01-01 10:00:00,1.5,2,all is well\n2024-01-01 10:00:01,-3,4.25,\n",
        'note,u,y\n"a, b\nc",1.5,2\n5" pipe,-3,4.25\n',
        "u,y\n-,-\n1.5,2\n-3,4.25\n",
        "t\tu\ty\nJan 30 2024\t1.5\t2\nJan 31 2024\t-3\t4.25\n",
        "run,u,y\nfirst,1.5,2\nsecond,-3,4.25\n",
        "u,y,x,x\n1.5,2,0,0\n-3,4.25,0,0\n",
        "u,y\nL/min,degC\n1.5,2\n-3,4.25\n",
        "u,y\nVolts,widgets\n1.5,2\n-3,4.25\n",
        "u,y\n[widgets],[gadgets]\n1.5,2\n-3,4.25\n",
        "u,y\n-----,-----\n1.5,2\n-3,4.25\n",
        "u,y\nBad Input,Bad Input\n1.5,2\n-3,4.25\nEnd of run\n",
        '"u" "y"\n"1" 1.5 2\n"2" -3 4.25\n',
        "u\ty\n1\t1.5\t2\n2\t-3\t4.25\n",
        '"u";"y"\n"first";1,5;2\n"second";-3;4,25\n',
        '"t" "u" "y"\n"1" 2024-03-01 11:58:00 1.5 2\n"2" 2024-03-01 11:58:01 -3 4.25\n',
        "time,u,y\n-0:00:01,1.5,2\n0:00:00,-3,4.25\nExported today,,\n",
        "Time (s) u y\n0 1.5 2\n1 -3 4.25\n",
        "X,u,y,Start,Increment,\nSequence,Volt,Volt,-1e-3,1e-5\n0,1.5,2,\n1,-3,4.25,\n",
        "Label\tV\tg\t\nX0\t0\t0\t\n***End***\t\t\t\nX_Value\tu\ty\tComment\n\t1.5\t2\n\t-3\t4.25\n",
        "Model,DPO\nChannel,u,y\nProbe,10,10\nTIME,u,y\n0,1.5,2\n1,-3,4.25\n",
        "id,u,y\n# 1,1.5,2\n% 2,-3,4.25\n",
        "note,u,y\nidle,1.5,2\n# paused\n,-3,4.25\n",
        "10:00:00.000 -> u,y\n10:00:00.000 -> 1.5,2\n10:00:00.000 -> -3,4.25\n",
    ],
)
def test_layouts_give_the_same_samples(read, text):
    assert_array_equal(read(text, "u", "y"), [[1.5, 2], [-3, 4.25]])
    assert_array_equal(read(text), [[1.5, 2], [-3, 4.25]])


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,4.25\n",
        "1,5;2\n-3;4,25\n",
        "1,5 2\n-3 4,25\n",
        "1,5e0;2;1/31/2024 1:00 PM\n-3,0e0;4,25;1/31/2024 1:01 PM\n",
        "   1.5e+00\t   2.0e+00\t\n  -3.0e+00\t   4.25e+00\t\n",
        "A title\n1.5,2\n-3,4.25\n",
    ],
)
def test_columns_without_a_header_go_by_number(read, text):
    assert_array_equal(read(text, 1, "2"), [[1.5, 2], [-3, 4.25]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n2\n\n\n", [1, 2]),
        ("Flow rate\n\n1\n2\n", [1, 2]),
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ('y\nNA\n1\n""\n#N/A\n2\n', [NAN, 1, NAN, NAN, 2]),
    ],
)
def test_a_lone_column_is_a_series(read, text, expected):
    assert_array_equal(read(text), np.c_[expected])


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "NaN", "null", "#N/A", "#DIV/0!", "-"])
def test_a_missing_output_keeps_its_sample(read, missing):
    assert_array_equal(read(f"t,u,y\na,1,{missing}\nb,2,3\n"), [[1, NAN], [2, 3]])
    assert_array_equal(read(f"d,y\n2024-01-01,{missing}\n2024-01-02,3\n", [], "y"), [[NAN], [3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,y\n1,2\n3,abc\n", "line 3, column 2 (y): 'abc' is not a number"),
        ("u,y\nabc,2\n3,4\n5,6\n", "line 2: 'abc' stands among numbers"),
        ("u,y\n1,2\nu,y\n3,4\n", "line 3, column 1 (u): 'u'"),
        ("u,y\n1,1_0\n2,3\n", "'1_0' is not a number"),
        ("u,y\n1,inf\n", "line 2, column 2 (y): the output is inf"),
        ('u,y\n1,"1,234"\n', "line 2, column 2 (y): '1,234' could have a decimal mark"),
        ("u;y\n1,5;1.234\n", "'1.234' could have a decimal mark"),
        ("u;y\n1;2,5\n1;2.5\n", "line 3, column 2 (y): '2.5' has another decimal mark"),
        ("u,y\n1,2\n3\n4,5\n", "line 3: 1 cell ('3') where the table has 2"),
        ("u,y\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ("u,y\n1,5,2,5\n", "line 2: 4 cells"),
        ("u,u,y\n1,2,3\n", "line 1: 'u' names columns 1 and 2"),
        ("y\n1\n\n2\n", "line 3: an empty row"),
        ("y1,y2\n1,2\n,\n3,4\n", "line 3: an empty row"),
        ("u,y\n1,2\n,\n3,4\n", "line 3: an empty row"),
        ("u,y\n1,2\n#5,6\n3,4\n", "line 3, column 1 (u): '#5'"),
        ("u,y\n1,2\n% 5,6\n3,4\n", "line 3, column 1 (u): '% 5'"),
        ("u y\n1 2\n# 5 6\n3 4\n", "line 3: 3 cells"),
        ("t,u,y,note\n,1,2,a\n,3,4,b\n,5,6\n", "line 4: 3 cells"),
        ("u,y\n1,20,5\n2,20,7\n", "line 2: 3 cells"),
        ("n\tu\ty\n1\t2\t3\t0\n2\t4\t5\t0\n", "line 2: 4 cells"),
        ('"time","u","y"\n"10:00:00",1,2,0\n"10:00:01",3,4,0\n', "line 2: 4 cells"),
        ("n,u,y\n1,1,2\n2,3,4\nTotal,4,6\nCount,2,2\n", "line 4: 'Total'"),
        ("u,y\n1,2\nrestart\n3,4\n", "line 3: 1 cell"),
        ("t,u,y\n0,1,2\nTotal,1,2\n", "line 3: 'Total'"),
        ('u,y,note\n1,2,"open\n3,4,x\n', "line 2: a quote"),
        ('u,y,note\n1,2,"\n3,4,"\n5,6,x\n', "line 2: a quote"),
        ("u,y,t\nOff,Off,Jan 30 2024\n1,2,Jan 31 2024\n", "line 2, column 1 (u): 'Off' is not a number"),
        ("0\n1.5\n2.5\n", "line 1: '0' could be the columns' labels"),
        ("YEAR,SUN\n1700,5\n", "Its columns are: 1 'YEAR', 2 'SUN'"),
        ("x,y\n1,2\n", "say which columns are the inputs"),
        ("1,2\n3,4\n", "from 1 to 2"),
        ("u,y\n", "no row of numbers"),
        ("", "empty"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("0,1\n1.5,2\n3,4\n", (0, 1), [[1.5, 2], [3, 4]]),
        (",0,1\n0,1.5,2\n1,3,4\n", (0, 1), [[1.5, 2], [3, 4]]),
        (",0\n0,1.5\n1,3\n", ([], 0), [[1.5], [3]]),
        ("time,0,1\n2024-01-01,1.5,2\n2024-01-02,3,4\n", (0, 1), [[1.5, 2], [3, 4]]),
        ("u,y\n0,1\n3,4\n", (1, 2), [[0, 1], [3, 4]]),
        ("# u y\n0 1\n3 4\n", (), [[0, 1], [3, 4]]),
        ("0,20\n" + "1,21\n" * 10, (1, 2), [[0, 20]] + [[1, 21]] * 10),
        ("0,0\n1.5,2.5\n", (1, 2), [[0, 0], [1.5, 2.5]]),
        ("2024-01-01,0\n2024-01-02,3\n", ([], 2), [[0], [3]]),
        ("y1,y2\nNA,NA\n1,2\n", (), [[NAN, NAN], [1, 2]]),
        ("Run\n1,2\n3,45\n", (1, 2), [[1, 2], [3, 45]]),
        ("Tank\nSecond run\n1,2\n3,45\n", (1, 2), [[1, 2], [3, 45]]),
        ("Second run\n1,2\n3,45\n", (1, 2), [[1, 2], [3, 45]]),
        ("Run\n1,2\n3,45\n", ([], "Run"), [[1.2], [3.45]]),
        ("Flow rate\n1,2\n3,45\n", ([], "flow rate"), [[1.2], [3.45]]),
        ("Flow rate\n1,05\n3,45\n", (), [[1.05], [3.45]]),
        ("u,y\nTrue,1\nfalse,2\n", (), [[1, 1], [0, 2]]),
        ("\u00b5,e\u0301,p₁\n1,2,3\n", ("\u03bc", "\u00e9,p1"), [[1, 2, 3]]),
    ],
)
def test_the_choice_of_columns_settles_a_doubt(read, text, columns, expected):
    assert_array_equal(read(text, *columns), expected)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("0,1\n1.5,2.5\n", (1, 2), "line 1: '0,1' could be the columns' labels"),
        ("Title\n0,1,2\n5,6,7\n", (1, 2), "line 2: '0,1,2' could be the columns' labels"),
        ("# made today\n0 1\n5 6\n", (1, 2), "line 2: '0,1' could be the columns' labels"),
        ("1,2\n1.5,2.5\n", (1, 2), "could be the columns' labels"),
        ("101,205\n" + "1,2\n3,4\n" * 5, (1, 2), "could be the columns' labels"),
        (",0,1\n0,1.5,2.5\n", (2, 3), "go by label"),
        (",0,1\n0,1.5,2.5\n", (1, 2, None, True), "go by label"),
        ("Second run\n1,2\n3,45\n", ([], 1), "or two columns"),
        ("Run\n0,1\n3,45\n", (1, 2), "line 2: '0,1' could be the columns' labels"),
        ("0,05\n0,13\n", ([], 1), "or two columns"),
        (
            "u;y\n" + "5;950\n6;1.020\n" * 5,
            (),
            "line 3, column 2 (y): '1.020' could have a decimal mark or a thousands",
        ),
        ("u,\u202ey\n1,2\n3,x\n", (1, 2), r"column 2 ('\u202ey')"),
    ],
)
def test_a_doubt_that_the_choice_leaves_open_is_an_error(save, text, columns, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read_records(save(text), *columns)


@pytest.mark.parametrize(
    ("text", "message"),
    [("1" * (2**20 + 1) + "\n", "line of over 1,048,576"), ("1," * 20_000 + "1\n", "20,001 columns")],
    ids=["line", "columns"],
)
def test_limits(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("other", ["1", "0.5", "1500"])
@pytest.mark.parametrize("rows", [1, 3000])
def test_950_beside_1_020_is_never_a_guess(read, save, separator, other, rows):
    text = "u,y\n".replace(",", separator) + f"950{separator}{other}\n" * rows + f"1.020{separator}{other}\n"
    with pytest.raises(DataError, match=rf"line {rows + 2}, column 1 \(u\): '1.020' could .* --decimal"):
        read(text)
    assert read_records(save(text), decimal=".")[0].u[-1] == 1.02
    if other != "0.5":
        assert read_records(save(text), decimal=",")[0].u[-1] == 1020


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,000.5", "950", "2,500"], [1000.5, 950, 2500]),
        (["1.000,5", "950", "2.500"], [1000.5, 950, 2500]),
        (["1 000,5", "-2\u00a0500", "0,25"], [1000.5, -2500, 0.25]),
        (["1'000.5", "3"], [1000.5, 3]),
        (["1.020"] * 2000 + ["1.000.000"], [1020] * 2000 + [1e6]),
        (["1,020"] * 2000 + ["0,5"], [1.02] * 2000 + [0.5]),
        (["950", "1.020"] * 1000 + ["0.5"], [950, 1.02] * 1000 + [0.5]),
        (["0", "1.125"], [0, 1.125]),
    ],
)
def test_a_column_shows_its_own_marks(save, cells, expected):
    for row in ("{}\t1\n", '"{}",1\n'):
        (record,) = read_records(save(row.format("u").replace("1", "y") + "".join(map(row.format, cells))))
        assert_array_equal(record.u[:, 0], expected)


def test_a_number_means_the_channel_with_that_label(save):
    path = save("axis,1,2\nsecond,Volt,Ampere\n0,5.5,6.5\n0.5,7.5,8.5\n")
    (record,) = read_records(path, 1, 2)
    assert_array_equal(stacked([record]), [[5.5, 6.5], [7.5, 8.5]])
    with pytest.raises(DataError, match="go by label"):
        read_records(path, 1, 3)
    coarse = save("Time,1,2\ns,V,V\n" + "".join(f"{k // 4},5,6\n" for k in range(40)))
    assert_array_equal(stacked(read_records(coarse, 1, 2)), [[5, 6]] * 40)


def test_the_chosen_names_find_a_header_below_numbers(save):
    (record,) = read_records(save("Points,Channels\n2,2\nin,out\n1.5,2\n-3,4.25\n"), "in", "out")
    assert_array_equal(stacked([record]), [[1.5, 2], [-3, 4.25]])
    assert (
        record.description
        == "commas, names on line 3, samples from line 4; 'in' in column 1, 'out' in column 2"
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a~b\n1.5~2\n-3~4.25\n", {"sep": "~"}),
        ("a\tb\n1.5\t2\n-3\t4.25\n", {"sep": "tab"}),
        ("a,b\n9,9\n8,8\n1.5,2\n-3,4.25\n", {"skip": 3}),
        ("0,1\n1.5,2\n-3,4.25\n", {"skip": 1}),
        ("a;b\n1,500;2\n-3;4,250\n", {"decimal": ","}),
    ],
)
def test_options_settle_the_rest(save, text, options):
    for records in read_records(save(text), 1, 2, **options), stream_records(Trickle(text), 1, 2, **options):
        assert_array_equal(stacked(records), [[1.5, 2], [-3, 4.25]])


@pytest.mark.parametrize("option", [{"sep": "ab"}, {"decimal": ";"}, {"skip": -1}])
def test_bad_options(save, option):
    with pytest.raises(OptionError, match=next(iter(option))):
        read_records(save("u,y\n1,2\n"), **option)


STAMPS = [f"2024-05-01T10:0{minute}:00Z" for minute in range(4)]
LOGS = {
    "name:value pairs": ["".join(f"pump: {u}, level:{y}\n" for u, y in zip("1133", "5678", strict=True))],
    "name:value": ["".join(f"pump={u}\nlevel={y}\n" for u, y in zip("1133", "5678", strict=True))],
    "a row for each change": [
        f"tag,state,when\npump,1,{STAMPS[0]}\npump,3,{STAMPS[2]}\n"
        + "".join(f"level,{y},{stamp}\n" for y, stamp in enumerate(STAMPS, 5))
    ],
    "a file for each channel": ["t;pump\n0;1\n0.2;3\n", "t;level\n0;5\n0.1;6\n0.2;7\n0.3;8\n"],
}


@pytest.mark.parametrize("form", LOGS)
def test_a_log_that_is_no_table_gets_the_lines_that_convert_it(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    paths = [f'it\'s "log" {n}.txt' for n in range(len(LOGS[form]))]
    for path, text in zip(paths, LOGS[form], strict=True):
        (tmp_path / path).write_text(text)
    with pytest.raises(DataError, match=form) as caught:
        read_records(paths, "pump", "level")
    exec(textwrap.dedent(str(caught.value).partition("\n")[2]), {})
    assert_array_equal(stacked(read_records("table.csv", "pump", "level")), [[1, 5], [1, 6], [3, 7], [3, 8]])


def test_gaps_in_inputs_can_be_let_through(save):
    text = "u,y\n1,2\n,3\n"
    for records in read_records(save(text), input_gaps=True), stream_records(Trickle(text), input_gaps=True):
        assert_array_equal(stacked(records), [[1, 2], [NAN, 3]])


def test_a_file_takes_memory_only_for_the_chosen_columns(save):
    path = save("u,y,note\n" + f"1.5,2.5,{'x' * 1000}\n" * 10_000)
    read_table(path)  # the imports
    tracemalloc.start()
    try:
        assert len(read_records(path)[0].u) == 10_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_a_named_pipe_is_read_once():
    source, sink = os.pipe()
    os.write(sink, b"u,y\n1,2\n")
    os.close(sink)
    with open(source):
        assert_array_equal(stacked(read_records(f"/dev/fd/{source}")), [[1, 2]])


def test_another_cell_settles_a_decimal_comma(read):
    assert_array_equal(read("u;y\n0,5;1,234\n"), [[0.5, 1.234]])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(save, encoding):
    assert read_table(save("T °C\tWeg µm\n1\t2\n", encoding)).names == ("T °C", "Weg µm")


def test_numbers_are_exact_and_lines_are_counted_across_blocks(save):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 2)) * 10.0 ** rng.integers(-300, 300, size=(3000, 2))
    text = "note,u,y\n" + "".join(f'"a\nb\nc",{u!r},{y!r}\n' for u, y in values.tolist())
    assert_array_equal(stacked(read_records(save(text))), values)
    with pytest.raises(DataError, match=r"d\.csv, line 9002, column 3"):
        read_records(save(text + "a,1,x\n"))


def test_a_short_first_row_is_refused(save):
    with pytest.raises(DataError, match="line 2: 1 cell"):
        read_records(save("u,y\n1\n3,4\n5,6\n"))
    with pytest.raises(DataError, match="Its columns are: 1 'u'"):  # a stream has seen no other
        next(stream_records(Trickle("u,y\n1\n3,4\n5,6\n")))


def test_choosing_columns(save):
    path = save('"a,b",a,A,b,w\n1,2,3,4,5\n')
    (record,) = read_records(path, "a,b", ["B", 3], weight="w")
    assert (record.input_names, record.output_names) == (("a,b",), ("b", "A"))
    assert_array_equal(np.hstack([record.u[0], record.y[0], record.weight]), [1, 4, 3, 5])
    assert read_records(path, "b, 2", "w")[0].input_names == ("b", "a")
    assert read_records(path, "a", "z", outputs_optional=True)[0].y is None
    for inputs, outputs, message in [
        ("z", "b", "no column 'z'.*4 'b'"),
        (0, 1, "no column '0'"),
        ("b", 4, "twice"),
    ]:
        with pytest.raises(DataError, match=message):
            read_records(path, inputs, outputs)
    with pytest.raises(DataError, match="no column 'z'"):
        read_records(path, "a", "b,z", outputs_optional=True)


def test_a_shorter_record_beside_a_longer_one(save):
    assert_array_equal(stacked(read_records(save("a,b,c,d\n1,2,3,4\n5,6,,\n"), "c", "d")), [[3, 4]])


def test_a_negative_weight_and_an_absent_file(save, tmp_path):
    with pytest.raises(DataError, match=r"line 2, column 3 \(w\): the weight is -1"):
        read_records(save("u,y,w\n1,2,-1\n"), weight="w")
    with pytest.raises(FileError, match=r"absent\.csv"):
        read_records(tmp_path / "absent.csv")


def test_a_pipe_gives_each_line_as_it_arrives():
    source, sink = os.pipe()
    with open(source) as stream, ThreadPoolExecutor(1) as pool, open(sink, "wb", buffering=0) as writer:
        records = stream_records(stream)
        for sent, expected in [
            (b"u,y\n1,2\n3,", [[1, 2]]),
            (b"4\n", [[3, 4]]),
            (b"5,\n6,7\n", [[5, NAN], [6, 7]]),
        ]:
            writer.write(sent)
            assert_array_equal(stacked([pool.submit(next, records).result(timeout=20)]), expected)


def test_a_stream_takes_constant_memory():
    def peak(rows):
        stream = io.TextIOWrapper(io.BytesIO(b"u,y\n" + b"0.123456789012345,0.543210987654321\n" * rows))
        tracemalloc.start()
        try:
            assert sum(len(record.u) for record in stream_records(stream)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60_000) < 1.3 * peak(10_000)
