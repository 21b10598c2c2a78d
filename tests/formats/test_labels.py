import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukern import GpukernWarning, InputError
from gpukern.formats.labels import read_labels
from gpukern.sequences import DNA, Sequences


@pytest.fixture
def read(tmp_path):
    def read(text, names="abc"):
        (tmp_path / "labels").write_bytes(text if isinstance(text, bytes) else text.encode())
        batch = Sequences(np.zeros(0, np.uint8), np.zeros(len(names) + 1, np.int64), DNA, list(names))
        return read_labels(tmp_path / "labels", batch).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1\n-1\n1",
        "\ufeff+1\r\n\r\n-1 \r\n# comment\r\n1\r\n",
        gzip.compress(b"1\n-1\n1\n", mtime=0),
        "bound\n1\n-1\n1\n",
        "1\n\xa0\n-1\n\f\n1\n# comment\n",
        'a, "1"\nb, "-1"\nc, "1"\n',
        "1,\n-1,\n1,\n,\n",
        "c\t1\na\t1\nb\t-1\nunused\t7\n",
        "a,,1\nb,,−1\nc,,1\n",
        "id,bound\nb, -1\na, 1\nc, 1\n",
        "id;bound\na;1\nb;-1\nc;1\n",
        "a   1\nb\t-1\nc 1\n",
        "a   1\nb -1\nc\t1\n",
        ">a some gene\t1\n>b\t-1\n>c\t1\n",
        "Label,name\n1,c\n-1,b\n1,a\n",
        "name\tlength\tlabel\na\t4\t1\nb\t4\t-1\nc\t4\t1\n",
        ",name,label\n0,b,-1\n1,a,1\n2,c,1\n",
        '"","x"\n"1",1\n"2",-1\n"3",1\n',
    ],
)
def test_the_forms_in_which_people_save_labels(read, text):
    assert read(text) == [1, -1, 1]


def test_words_and_fractions(read):
    assert read("class\nnot bound\nbound\nbound\n") == ["not bound", "bound", "bound"]
    assert read("group\nup\ndown\nup\n") == ["up", "down", "up"]
    assert read('a,"x, y"\nb,z\nc,1\n') == ["x, y", "z", "1"]
    assert read("0.5\n1e-3\n2\n") == [0.5, 0.001, 2.0]


@pytest.mark.parametrize(
    "text", ["a;1,5\nb;-2\nc;0,25\n", "name;label\na;1,500\nb;-2\nc;0,250\n", 'a,"1,5"\nb,-2\nc,"0,25"\n']
)
def test_decimal_commas(read, text):
    assert read(text) == read(text.replace(";", "\t")) == [1.5, -2, 0.25]


def test_a_slip_of_case_is_pointed_out(read):
    with pytest.warns(GpukernWarning, match="'UP' and 'up'"):
        assert read("up\ndown\nUP\n") == ["up", "down", "UP"]


def test_names_may_repeat_in_the_records_own_order(read):
    assert read("a\t1\na\t2\nb\t3\n", names="aab") == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "the file is empty"),
        ("1\n0\n", "2 labels, for 3 records"),
        ("1\n0\n1\n0\n", "4 labels, for 3 records"),
        ("bound\n1\n0\n", "2 labels below the header 'bound'"),
        ("1\nNA\n0\n", r"label of record 2 \(b\) is missing"),
        ("group\nup\n#N/A\ndown\n", r"label of record 2 \(b\) is missing"),
        ("a,1\nb,\nc,0\n", r"label of record 2 \(b\) is missing"),
        ("a\t1\nc\t0\n", r"no row has the name of record 2 \(b\)"),
        ("a\t1\nb\t0\nc\t0\na\t0\n", "'a' has two labels"),
        ("a,4,1\nb,4,0\nc,4,1\n", "there are 3 columns"),
        ("0,5\n1,5\n2,5\n", "no row has the name"),
        ("a,1\nb,0\nc,#DIV/0!\n", "record 3 .* is not a plain number"),
        ("a\t1,200\nb\t1,500\nc\t900\n", "'1,200', is not a plain number"),
        pytest.param("1," * 2000, "a line of its own", id="all-on-one-line"),
        ("a;0,5\nb;1.200,5\nc;2,5\n", "'1.200,5', is not a plain number"),
        ("name\nb\na\nc\n", "only the records' names"),
        ("1\n0\n1e999\n", "too large"),
        ("1\n0\n1\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_what_is_unclear_is_refused(read, text, message):
    with pytest.raises(InputError, match=f"labels: .*{message}"):
        read(text)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'abc10.\n\n\n\t,; "#>', "label", "NA"]), max_size=16).map("".join))
def test_any_text_gives_a_label_for_each_record_or_a_message(read, text):
    try:
        assert len(read(text, names="ab")) == 2
    except InputError as error:
        assert "labels: " in str(error)


def test_records_that_share_a_name_share_its_label(file):
    batch = Sequences(np.zeros(3, np.uint8), np.arange(4), DNA, ["b", "a", "b"])
    assert read_labels(file("a\t1\nb\t0\n"), batch).tolist() == [0, 1, 0]
