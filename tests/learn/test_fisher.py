import numpy as np
import pytest

import gpukern as gk
from gpukern.learn import fisher, fisher_scores

X = ["ACGTTGCA", "GGNGC", "T", "CCCCCGCGCGAT"]


def silent_tied_model():
    transitions = [[0.5, 0.2, 0.2, 0], [0, 0.3, 0.3, 0.4], [0.4, 0, 0, 0.3], [0.1, 0.6, 0, 0.1]]
    emissions = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0, 0], [0] * 4, [0.1, 0.2, 0.3, 0.4]]
    return gk.HMM([0.6, 0, 0.4, 0], transitions, emissions, end=[0.1, 0, 0.3, 0.2], silent=[2], tied=[(0, 3)])


def nudged(model, name, index, step):
    """The model with one probability p moved by step × √p, and its distribution scaled back to 1."""
    values = {key: np.array(getattr(model, key)) for key in ("start", "transitions", "emissions")}
    values["end"] = np.zeros(len(model.start)) if model.end is None else model.end.copy()
    values[name][index] += step * values[name][index] ** 0.5
    for first, *others in model.tied:
        values["emissions"][others] = values["emissions"][first]
    leaving = values["transitions"].sum(axis=1) + values["end"]
    return model.replace(
        start=values["start"] / values["start"].sum(),
        transitions=values["transitions"] / leaving[:, None],
        end=None if model.end is None else values["end"] / leaving,
        emissions=values["emissions"] / values["emissions"].sum(axis=-1, keepdims=True).clip(1e-9),
    )


@pytest.mark.parametrize("make", [silent_tied_model, lambda: gk.HMM.random(2, "dna", order=1)])
def test_scores_are_finite_differences_of_the_likelihood(make):
    model, columns = make(), []
    repeats = [state for _, *others in model.tied for state in others]
    for name in "start", "transitions", "end", "emissions":
        for index in map(tuple, np.argwhere(getattr(model, name))):
            if name != "emissions" or index[0] not in repeats:
                up, down = (nudged(model, name, index, step).log_likelihood(X) for step in (1e-6, -1e-6))
                columns.append((up - down) / 2e-6)
    np.testing.assert_allclose(fisher_scores(model, X), np.transpose(columns), atol=1e-6)


def test_the_matrix_holds_their_dot_products(device, monkeypatch):
    model = gk.HMM.random(2, "dna")
    scores = fisher_scores(model, X)
    monkeypatch.setattr(fisher, "_VALUES_AT_ONCE", 50)
    square = gk.fisher_matrix(model, X, device=device)
    np.testing.assert_allclose(square, scores @ scores.T, atol=1e-9)
    assert (square == square.T).all()
    cosines = square / np.sqrt(np.outer(square.diagonal(), square.diagonal()))
    np.testing.assert_allclose(gk.fisher_matrix(model, X[:1], X, normalize=True, device=device), cosines[:1])


def test_a_record_that_the_model_cannot_emit_is_named_and_scores_zero():
    model = gk.HMM([1], [[1]], [[0.5, 0.5, 0, 0]])
    with pytest.warns(gk.GpukernWarning, match="record 2"):
        assert gk.fisher_matrix(model, ["AAC", "AG"], normalize=True).round(9).tolist() == [[1, 0], [0, 0]]


def test_only_a_plain_hmm_has_one():
    with pytest.raises(gk.InputError, match="needs a plain HMM"):
        gk.fisher_matrix(gk.Spectrum(3), X)
