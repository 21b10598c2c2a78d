import contextlib
import gzip
import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyhmmer.plan7 import HMMFile

import gpukern as gk
from gpukern.formats import profile_files, read_profiles
from gpukern.formats.profile_parser import parse_usual
from tests.homology.families import family, mutated

_, ANCESTOR = family(30)
ROWS = [mutated(np.random.default_rng(seed), ANCESTOR, 0.3, "-") for seed in range(5)]
FASTA = "".join(f">s{i}\n{row}\n" for i, row in enumerate(ROWS))
BLOCK = "".join(f"s{i} {row}\n" for i, row in enumerate(ROWS))
STOCKHOLM = f"# STOCKHOLM 1.0\n#=GF ID one\n#=GF AC X1.2\n#=GF GA 25.00 21.50;\n{BLOCK}//\n"


def saved(*profiles):
    stream = io.BytesIO()
    for profile in profiles:
        profile.write(stream)
    return stream.getvalue().decode()


LIBRARY = re.sub("(DATE|COM) .*\n", "", saved(family(10)[0], family(30)[0]))


@pytest.mark.parametrize(
    "written", [str, lambda text: gzip.compress(text.encode()), lambda text: "\ufeff\n" + text.replace("\n", "\r\n")]
)
def test_a_library_is_read_in_parts_and_in_order(file, written, monkeypatch):
    monkeypatch.setattr(profile_files, "_CHARACTERS_AT_ONCE", 3000)
    assert saved(*read_profiles(file(written(LIBRARY * 9)), threads=3)) == LIBRARY * 9


def pressed(profiles):
    """Every bit of the profiles."""
    stream = io.BytesIO()
    for profile in profiles:
        profile.write(stream, binary=True)
    return stream.getvalue()


@pytest.fixture(autouse=True)
def compiled_parser_for_any_size(monkeypatch):
    monkeypatch.setattr(profile_files, "_FEW_BYTES", 0)


def assert_parsed_as_by_pyhmmer(content):
    assert pressed(parse_usual(content, profile_files._parsed)) == pressed(profile_files._parsed(content)) != b""


@pytest.mark.parametrize(
    "text", [LIBRARY, re.sub("  COMPO.*\n", "", LIBRARY), LIBRARY.replace("MAP   yes", "MAP   no")]
)
def test_the_compiled_parser_is_exact(text):
    assert_parsed_as_by_pyhmmer(text.encode())


@pytest.mark.parametrize("name", ["fn3", "markers25"])
def test_the_compiled_parser_takes_real_profiles(data, name):
    assert_parsed_as_by_pyhmmer(gzip.decompress((data / f"families/{name}.hmm.gz").read_bytes()))


@pytest.mark.parametrize("text", [LIBRARY.replace("  2.", " 2."), LIBRARY.replace("\n", " \n")])
def test_another_layout_is_left_to_pyhmmer(file, text):
    assert saved(*read_profiles(file(text))) == LIBRARY


@given(st.integers(0, len(LIBRARY) - 4), st.text("019 *.-x\n", min_size=1, max_size=2), st.booleans())
def test_a_damaged_profile_is_read_as_by_pyhmmer_or_refused(file, place, damage, shifts):
    text = LIBRARY[:place] + damage + LIBRARY[place + len(damage) + shifts :]
    with contextlib.suppress(gk.InputError):
        ours = read_profiles(file(text))
        assert saved(*ours) == saved(*HMMFile(io.BytesIO(text.encode())))


def test_a_pressed_library(tmp_path):
    (tmp_path / "all.hmm.h3m").write_bytes(pressed([family(10)[0]]))
    assert saved(*read_profiles(tmp_path / "all.hmm.h3m")) == saved(family(10)[0])
    with pytest.raises(gk.InputError, match=r"give the \.hmm or \.h3m file"):
        read_profiles(tmp_path / "all.hmm.h3p")


def test_each_alignment_gives_a_profile_with_its_annotation(file):
    one, second = read_profiles(file(f"{STOCKHOLM}\n# STOCKHOLM 1.0\n{BLOCK}//\n"))
    assert (one.name, one.accession, one.cutoffs.gathering, second.name) == ("one", "X1.2", (25, 21.5), "file-2")


@pytest.mark.parametrize("text", [FASTA, f"CLUSTAL W\n\n{BLOCK}", f"5 30\n{BLOCK}"])
def test_the_format_of_an_alignment_does_not_matter(file, text):
    (expected,), (profile,) = read_profiles(file(STOCKHOLM)), read_profiles(file(text))
    assert profile.name == "file" and profile.match_emissions == expected.match_emissions


@pytest.mark.skipif(not shutil.which("hmmbuild"), reason="HMMER is not installed")
@pytest.mark.parametrize("name", ["fn3", "globins4", "Pkinase"])
def test_the_profile_is_hmmbuilds(data, name, tmp_path):
    (tmp_path / f"{name}.sto").write_bytes(gzip.decompress((data / f"families/{name}.sto.gz").read_bytes()))
    subprocess.run(["hmmbuild", "built.hmm", f"{name}.sto"], cwd=tmp_path, check=True, capture_output=True)
    (ours,), (theirs,) = read_profiles(data / f"families/{name}.sto.gz"), read_profiles(tmp_path / "built.hmm")
    assert (ours.name, ours.accession, ours.cutoffs) == (theirs.name, theirs.accession, theirs.cutoffs)
    assert ours.evalue_parameters == theirs.evalue_parameters
    np.testing.assert_allclose(ours.match_emissions, theirs.match_emissions, rtol=2e-5)
    np.testing.assert_allclose(ours.transition_probabilities, theirs.transition_probabilities, rtol=2e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (LIBRARY[:-200], "seems to be cut off"),
        (LIBRARY.replace("LENG  30", "LENG  31"), "the profile family30 is damaged"),
        (LIBRARY.replace("ALPH  amino\n", ""), "it has no ALPH line"),
        (LIBRARY + "junk\n//\n", "is damaged"),
        (LIBRARY.replace("ALPH  amino", "ALPH  DNA"), "the profile family10 is of DNA or RNA"),
        (">a\nACGTACGGTA\n>b\nACGTAC-GTA\n", "the alignment is of DNA or RNA"),
        (">a\nMKVLW\n>b\nMKVLWE\n", "not aligned.*come before the proteins"),
        (">a\nMKVLW\n>b\nMK5LW\n", "record 2 .b., position 3"),
        (">a\n---\n>b\n---\n", "no residues"),
        ('{"start": []}', "this is a JSON file"),
    ],
)
def test_what_is_refused(file, text, message):
    with pytest.raises(gk.InputError, match=f"file: .*{message}"):
        read_profiles(file(text))
