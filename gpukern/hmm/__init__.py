"""Hidden Markov models, batched on the device.

A model is built up in three steps, and then each kind adds its dynamic programs:

    parameters.Parameters  →  engine.Engine   →  base.Model        →  plain.HMM, semi.SemiHMM
    the numbers               what a kind        what users call
                              must implement

    a model's parts       states, probabilities, emissions/
    what engines share    data (with observations), gaps, chunks, costs, results
    built on any engine   training (with labels and paths), sampling, textbook/, storage
    built on the kinds    builtin, commands (with label_files)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
