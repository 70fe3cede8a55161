"""Event text and lists of times, as people and their programs save them."""

import numpy as np
import pytest

from evinterp import EvinterpError
from evinterp.digits import read_plain_columns
from evinterp.events import open_events
from evinterp.timestamps import read_times
from tests.formats import P, T, X, Y
from tests.test_event_readers import everything

WIDE_X = X * 3  # so that some have a thousands mark


def saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, "utf-8", newline="")
    return tmp_path / "table.csv"


def assert_events(path, expected):
    events = everything(open_events(path))
    np.testing.assert_array_equal([events.t, events.x, events.y, events.p], expected)


def continental(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "start, line",
    [
        ("\ufeffMy take\r\nt;x;y;p\r\n", lambda i, t, x, y, p: continental(f"{t / 1e6:.6f};{x};{y};{p}\r\n\r\n")),
        ("X,Y,Polarity,Time\n", lambda i, t, x, y, p: f'"{x}","{y}","{p}","{t / 1e6:.6f}"\n'),
        ("1280 720\n# note\n", lambda i, t, x, y, p: f"{t / 1e6:.6f}\t{x}\t{y}\t{p}\n"),
        ("%geometry:1280,720\n", lambda i, t, x, y, p: f"{x},{y},{p},{t}\n"),
        (",t,x,y,p\n", lambda i, t, x, y, p: f"{i},{t / 1e6},{x},{y},{p}\n"),
        (",0,1,2,3\n", lambda i, t, x, y, p: f"{i},{t},{x},{y},{p}\n"),
        ("", lambda i, t, x, y, p: f"{i + 1} {x} {y} {t} {2 * p - 1}\r"),
        ('"t" "y" "x" "p"\n', lambda i, t, x, y, p: f'"{i + 1}" {t} {y} {x} {str(p > 0).upper()}\n'),
        ("time [ms] y x sign\n", lambda i, t, x, y, p: f"{t / 1e3:10.3f} {y:4} {x:4} {2 * p - 1:+}\n"),
        ("# t, x, y, p\n", lambda i, t, x, y, p: f"{t / 1e6:.18e} {x:.18e} {y:.18e} {p:.18e}\n"),
        ("t,x,y,state\nµs,px,px,\n", lambda i, t, x, y, p: f"{t},{x},{y},{'ON' if p else 'OFF'},\n,,,,\n"),
        ("t,x,y,p\n", lambda i, t, x, y, p: f"{t / 1e3}ms,{x} px,{y} px,{p} # a remark\n"),
        ("timeNs|col|row|pol|note\n", lambda i, t, x, y, p: f"{t * 1000}|{x}|{y}|{p}|a b\n"),
        ("t,x,y,p\n", lambda i, t, x, y, p: f'"{t:,}","{x:,}",{y},{p}\n'),
        ("t_ms;x;y;p\n", lambda i, t, x, y, p: continental(f"{t / 1e3:,.3f};{x:,};{y};{p}\n")),
        ("t;x;y;p\n", lambda i, t, x, y, p: f"{t:,};{x:,};{y};{p}\n".replace(",", " ")),
        ("t,x,y,p\n", lambda i, t, x, y, p: f'{t},"{x:,}",{y},{p}\n'),
    ],
)
def test_events_as_people_save_them(start, line, tmp_path):
    rows = zip(range(1500), T.tolist(), WIDE_X.tolist(), Y.tolist(), P.tolist(), strict=False)
    assert_events(saved(tmp_path, start + "".join(line(*row) for row in rows)), np.array([T, WIDE_X, Y, P])[:, :1500])


@pytest.mark.parametrize("seed", range(40))
def test_any_order_separator_unit_and_number_format(seed, tmp_path):
    random = np.random.default_rng(seed)
    t = np.sort(random.integers(400_000, size=600)) + random.choice([0, 900_000, 1_700_000_000 * 10**6])
    t[0] -= t[0] % 100_000  # from 0, a comma before three digits is not ambiguous
    unit, digits = [("s", 6), ("ms", 3), ("us", 0)][seed % 3]
    separator, decimal, group = random.choice(list(",;\t|")), random.choice(list(".,")), random.choice(list("_'\xa0?"))
    group = {"_": "", "?": ".,".replace(decimal, "")}.get(group, group)

    def number(value, digits=0):
        whole, fraction = divmod(int(value), 10**digits)
        text = f"{whole:,}".replace(",", group) + (f"{decimal}{fraction:0{digits}}" if digits else "")
        return f'"{text}"' if separator in text else text

    words = [("0", "1"), ("-1", "1"), ("False", "True"), ("off", "on")][seed % 4]
    columns = {
        random.choice([f"t_{unit}", f"Time ({unit})", f"timestamp [{unit}]"]): [number(each, digits) for each in t],
        "x": list(map(number, WIDE_X[:600])),
        "Y": list(map(number, Y[:600])),
        "polarity": [words[on] for on in P[:600]],
        "": list(map(number, range(600))),
    }
    rows = zip(*([name, *columns[name]] for name in random.permutation(list(columns))), strict=True)
    text = random.choice(["\n", "\r\n"]).join(map(separator.join, rows))
    assert_events(saved(tmp_path, text), [t, WIDE_X[:600], Y[:600], P[:600]])


def test_a_mark_that_only_the_middle_of_a_file_has_is_not_misread(tmp_path):
    lines = [continental(f"{t / 1e6:.6f};{x};{y};{p}") for t, x, y, p in zip(T, X, Y, P, strict=True)]
    lines[2999] = "1,06;1.279;5;1"
    with pytest.raises(EvinterpError, match="line 3000: '1.279'"):
        open_events(saved(tmp_path, "\n".join(lines)))


@pytest.mark.parametrize("name, first", [("t_us", 1000), ("t", 0)])
def test_a_unit_or_the_order_tells_a_thousands_mark(name, first, tmp_path):
    t = np.arange(first, 200_000, 250)
    text = "".join(continental(f"{time:,};{x};{y};{p}\n") for time, x, y, p in zip(t, X, Y, P, strict=False))
    assert_events(saved(tmp_path, f"{name};x;y;p\n{text}"), [t, X[: len(t)], Y[: len(t)], P[: len(t)]])


@pytest.mark.parametrize(
    "text, cause",
    [
        ("t;x;y;p\n1,250;3;4;1\n2,500;1;2;0\n", "1,250 could have a decimal mark or a thousands mark"),
        ("t,x,y,p\n0.5,3,4,1\n199.25,1,2,0\n", "could be in s, ms or µs"),
        ("time [min],x,y,p\n1,3,4,1\n2,1,2,0\n", "unit in 'time .min.' is unknown"),
        ("t,time,x,y,p\n1,5,3,4,1\n2,6,1,2,0\n", "both 't' and 'time'"),
        ("t,a,b,p\n1,3,4,1\n2,1,2,0\n", "no x or y column"),
        ("t,x,y,p\n1,3,,1\n2,1,,0\n", "no y column"),
        ("t,x,y,p\n", "a header and no events"),
        ("t,x,y,p\nn/a,3,4,1\n2,1,2,0\n3,1,2,0\n", "line 2: 'n/a'"),
        ("t,x,y,p\n1,3,4,1\n#REF!,1,2,0\n3,1,2,0\n", "line 3: '#REF!'"),
        ("1 5 3 1\n4 2 7 0\n9 3 8 1\n", "more than one could be the time"),
        ("5 1 30 40\n7 0 10 20\n", "are not `t x y p`"),
        ("t,x,y,p\n1,3,,1\n2,1,2,0\n3,1,2,0\n", "line 2: column 3 is empty"),
        ("t,x,y,p\n1,3,4,1\n2,1,2,0\n\nnan,1,2,0\n", "line 5: 'nan' is not a number"),
        ("t,x,y,p\n1,3,4,1\n2,1,2,0\n1,000,1,2,0\n", "line 4: 5 columns"),
    ],
)
def test_ambiguous_or_faulty_events_are_refused(text, cause, tmp_path):
    with pytest.raises(EvinterpError, match=f"table.csv.*{cause}"):
        open_events(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0.5\r\n1.25\r\n\r\n2.5",
        "Take 3\ntime (s)\n0.5\n1.25\n2.5\n",
        "0,5\n1,25\n2,5\n",
        "frame;t\n1;0,5\n2;1,25\n3;2,5\n;\n",
        "0,0.5\n1,1.25\n2,2.5\n",
        "# t name\n0.5 a/1.png\n1.25 a/2.png\n2.5 a/3.png",
        "a.png 0,5\nb.png 1,25\nc.png 2,5",
        "0.5, 1.25, 2.5",
        "0.5 s\n1.25 s\n2.5 s\n",
        "frame,time\n0,500 ms\n1,1250 ms\n2,2500 ms\n",
        "Take 3\n0 0.5\n1 1.25\n2 2.5\n",
        "frame,t_ms\n4,500\n7,1250\n9,2500\n",
        "gain,time [us],dt\n1,500000,\n2,1250000,750\n4,2500000,1250\n",
        "time_us\n500,000\n1,250,000\n2,500,000\n",
        "500 000\n1 250 000\n2 500 000\n",
        "t (ms)\n500\n1.250\n2.500\n",
        "1,500000\n2,1250000\n3,2500000\n",
    ],
)
def test_lists_as_people_save_them(text, tmp_path):
    times, exposures = read_times(saved(tmp_path, text)).fit(None)
    assert times.tolist() == [500_000, 1_250_000, 2_500_000] and exposures is None


@pytest.mark.parametrize(
    "text",
    [
        "# exposure_start_timestamp_us, exposure_end_timestamp_us\n499000, 501000\n548000, 552000\n",
        "end_s;start_s\n0,501;0,499\n0,552;0,548\n",
        "id,time_s,exposure_ms\n0,0.5,2\n1,0.55,4\n",
        "start [ms]\texposure [us]\n499\t2000\n548\t4000\n",
    ],
)
def test_lists_of_exposures(text, tmp_path):
    times, exposures = read_times(saved(tmp_path, text)).fit((0, 10**6))
    assert (times.tolist(), exposures.tolist()) == ([500_000, 550_000], [2000, 4000])


def test_a_stated_unit_is_never_replaced_by_one_that_fits(tmp_path):
    listed = read_times(saved(tmp_path, "t_ms\n1\n2\n3\n"))
    assert listed.fit(None)[0].tolist() == [1000, 2000, 3000]
    with pytest.raises(EvinterpError, match="1 to 3 ms do not fit the events, which run from 1.000000 to 3.000000 s"):
        listed.fit((10**6, 3 * 10**6))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("1\n3\n2\n", "line 3"),
        ("1\noops\n3\n", "line 2"),
        ("10 15\n20 25\n30 35\n", "2 columns"),
        ("10,15\n20,25\n30,35\n", "2 columns"),
        ("start,end\n,15\n20,25\n30,35\n", "line 2: column 1 is empty"),
        ("0,00:00:01.0\n1,00:00:01.5\n", "0 columns"),
        ("900 ms\n1000 s\n", "line 1"),
        ("words\n", "no times found"),
        ("t_ms\n1,250\n2,500\n", "decimal mark or a thousands mark"),
        ("0.5\n1,25\n2.5\n", "line 2"),
        ("left_ts,right_ts\n1,2\n5,6\n", "both 'left_ts' and 'right_ts'"),
        ("start,end\n1,2\n5,4\n", "line 3: the exposure ends before"),
    ],
)
def test_ambiguous_lists_are_refused(text, cause, tmp_path):
    with pytest.raises(EvinterpError, match=cause):
        read_times(saved(tmp_path, text))


@pytest.mark.parametrize("seed", range(10))
def test_any_text_gives_a_result_or_a_clear_error(seed, tmp_path):
    random = np.random.default_rng(seed)
    pieces = [
        *"0123456789" * 3,
        *',,,;;\t  ..\n\n\n"#-e',
        "t",
        "x",
        "y",
        "p",
        "start",
        "end",
        "_us",
        "ON",
        "٣",
        "1,000",
    ]
    for _ in range(30):
        line = "".join(random.choice(pieces, random.integers(1, 30)))
        path = saved(tmp_path, random.choice(["", "t,x,y,p\n", "1,2,3,1\n"]) + line * int(random.integers(1, 4)))
        for read in (lambda path: read_times(path).fit(None)[0], lambda path: open_events(path).facts.size):
            try:
                assert len(read(path))
            except EvinterpError as error:
                assert str(path) in str(error) and "\n" not in str(error) and "damaged" not in str(error)


@pytest.mark.parametrize("seed", range(30))
def test_the_plain_parser_gives_what_python_does_or_nothing(seed):
    random, delimiter = np.random.default_rng(seed), [None, ",", "|", "\t"][seed % 4]
    pointed, columns = random.random(4) < 0.4, random.permutation(4)[:3].tolist()

    def digits(most):
        return "".join(map(str, random.integers(10, size=random.integers(1, most + 1))))

    def field(point):
        return random.choice(["", "-"]) + digits(18) + f".{digits(18)}" * int(point)

    text = "".join((delimiter or " ").join(map(field, pointed)) + "\n" for _ in range(6))[: -1 if seed % 2 else None]
    faults = zip(random.integers(len(text), size=40), random.choice([*"-.,|e \n5µ", "", "9" * 19], 40), strict=True)
    for each in text, *(text[:place] + fault + text[place + 1 :] for place, fault in faults):
        read = read_plain_columns(each, delimiter, 4, columns)
        assert read or each is not text
        rows = [line.split(delimiter) for line in each.splitlines()]
        for column, values in zip(columns, read or [], strict=False):
            assert {len(row) for row in rows} == {4}
            if pointed[column]:
                np.testing.assert_allclose(values, [float(row[column]) for row in rows], rtol=5e-16)
            else:
                assert values.tolist() == [int(row[column]) for row in rows]
