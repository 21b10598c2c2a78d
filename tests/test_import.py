import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import gpukern as gk
assert "numpy" not in sys.modules
gk.hmm.read_labels, gk.genomics.GeneModel, gk.devices.choose_device, gk.sequences.Ragged, gk.errors.InputError
assert "matplotlib" not in sys.modules and "plot" not in [*gk.__all__, *dir(gk)]
gk.learn.StringModel, gk.strings.Mismatch, gk.plot.states
"""


def test_subpackages_are_attributes_just_after_the_import():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], check=True)
