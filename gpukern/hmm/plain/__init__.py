"""The plain hidden Markov model, and its engine.

model              HMM, which users hold; `profile` and `durations` build special ones
graph, silent      the model as edges between nodes, and the routes through its silent states
semirings          scaled probabilities, logarithms and maxima, and the test for underflow

forward            the equations, and whole jobs on a batch: likelihoods, and the trellises of alpha and beta
forward_backward   the same for posteriors; `counts` has the counts that training needs
viterbi            the same for best paths; `contigs` leads them around gaps, and `shortening` spares it sums

memory             fitting a batch and its results into the device's memory
chunks             cutting long records; `boundaries` finds the exact values where the chunks meet
transfers, flanks  how it does so for models that do not forget, and for profiles
guesses            how the CPU's forward-backward mostly does without those passes
windows            the emissions of each launch
runner             a model on a device, and how its work is shared out

arguments          what the three operations take
layouts, tape      how CUDA lays chunks and states over a warp; `costs` has what that and the CPU's loops take
*_loop, steps      the operations' loops for the CPU. CUDA's are kernels_cuda/hmm_*.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
