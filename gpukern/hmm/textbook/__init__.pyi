from .posterior_samples import sample_paths as sample_paths
from .viterbi_table import viterbi_table as viterbi_table
