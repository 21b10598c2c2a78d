"""Fitting every family, and controlling what is fitted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import gpukern as gk
from gpukern.hmm import Geometric, Labels, LengthTable, NegativeBinomial
from gpukern.hmm.emissions import Bernoulli, GammaPoisson, Gaussian, Poisson
from gpukern.sequences import Ragged
from tests.hmm import reference as symbols
from tests.hmm.emissions.reference import FAMILIES, by_enumeration, log_densities, random_model, random_records
from tests.hmm.emissions.test_inference import KINDS, counts_as  # noqa: F401

ONE_STEP = {"max_iter": 1, "pseudocount": 0, "tol": -np.inf}
CASINO, LEARNT = gk.load_model("casino"), FAMILIES[:-1]


def moments(gamma, values):
    weights = gamma[:, :, None] * ~np.isnan(values)[:, None]
    values = np.nan_to_num(values)[:, None]
    means = (weights * values).sum(axis=0) / weights.sum(axis=0)
    return weights.sum(axis=0), means, (weights * (values - means) ** 2).sum(axis=0) / weights.sum(axis=0)


@KINDS
@pytest.mark.parametrize("name", LEARNT)
@pytest.mark.usefixtures("counts_as")
def test_a_step_weighs_the_values_by_their_posteriors(device, kind, name):
    model = random_model(name, 5, tracks=5, kind=kind)
    records = random_records(model, [60, 0, 1, 33])
    _, means, variances = moments(model.posterior(records).values, np.vstack(records))
    fitted = model.fit(records, device=device, **ONE_STEP).emissions
    assert_allclose(fitted.means, means, 1e-7, 1e-9)
    if name == "gaussian":
        assert_allclose(fitted.variances, variances, 1e-7)


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_ten_steps_and_the_criteria_equal_hmmlearn(name):
    from hmmlearn.hmm import GaussianHMM, PoissonHMM

    model, options = random_model(name, 3), {"n_iter": 10, "tol": -np.inf, "init_params": ""}
    batch, _ = random_model(name, 3, seed=1).sample(4, 2500)
    if name == "gaussian":
        peer = GaussianHMM(3, covars_prior=0, **options)
        peer.n_features, peer.means_, peer.covars_ = 2, model.emissions.means, model.emissions.variances
    else:
        peer = PoissonHMM(3, lambdas_prior=0, lambdas_weight=0, **options)
        peer.lambdas_ = model.emissions.rates
    peer.startprob_, peer.transmat_, given = model.start, model.transitions, (batch.values, batch.lengths)
    peer.fit(*given)
    fitted = model.fit(batch, **ONE_STEP | {"max_iter": 10})
    assert_allclose(fitted.history, peer.monitor_.history, 1e-10)
    assert_allclose(fitted.transitions, peer.transmat_, 1e-7)
    assert_allclose(fitted.emissions.means, peer.means_ if name == "gaussian" else peer.lambdas_, 1e-7)
    assert_array_equal(fitted.viterbi(batch).paths.values, peer.predict(*given))
    assert_allclose([fitted.aic(batch), fitted.bic(batch)], [peer.aic(*given), peer.bic(*given)], 1e-10)


@pytest.mark.parametrize("frozen", [(), "means"])
def test_the_dispersion_is_the_likeliest(frozen):
    counts = np.random.default_rng(0).negative_binomial(2.5, 0.1, 3000)
    fitted = gk.HMM([1], [[1]], GammaPoisson([15], [1])).fit(counts, frozen=frozen, **ONE_STEP).emissions
    mean = 15 if frozen else counts.mean()
    best = optimize.minimize_scalar(
        lambda d: -stats.nbinom.logpmf(counts, 1 / d, 1 / (1 + d * mean)).sum(), (0.1, 0.4, 2)
    )
    assert_allclose([fitted.means[0, 0], fitted.dispersions[0, 0]], [mean, best.x], 1e-6)
    assert gk.HMM([1], [[1]], GammaPoisson([15], [1])).fit([4, 5, 6], **ONE_STEP).emissions.dispersions == 0


@given(
    st.sampled_from(FAMILIES),
    st.sampled_from([gk.HMM, gk.SemiHMM]),
    st.sampled_from([None, 0, 2.5]),
    st.integers(0, 99),
)
def test_the_objective_never_falls(name, kind, pseudocount, seed):
    model = random_model(name, seed=seed, kind=kind)
    model = model.replace(emissions=model.family[[2, 1, 2]], tied=[[0, 2]]) if seed % 2 else model
    records = random_records(random_model(name, seed=seed + 1), [80, 9], seed=seed)
    fitted = model.fit(records, pseudocount=pseudocount, max_iter=5, tol=-np.inf)
    assert (np.diff(fitted.history) > -1e-7).all() and fitted.history[-1] > fitted.history[0]


@KINDS
@pytest.mark.parametrize(
    "truth",
    [
        Gaussian([[-1, 100], [0, 300], [2, 400]], [[1, 900], [0.2, 2500], [1, 400]]),
        Poisson([1, 6, 20]),
        GammaPoisson([[2, 1], [10, 8], [40, 30]], [[0.3, 0.5], [0.1, 0.2], [0.2, 0.1]]),
        Bernoulli([[0.05] * 4, [0.9, 0.8, 0.1, 0.1], [0.9] * 4]),
    ],
    ids=lambda family: family.name,
)
def test_a_model_is_found_again_from_its_samples(kind, truth):
    batch, paths = gk.HMM([1 / 3] * 3, 0.94 * np.eye(3) + 0.02, truth).sample(4, 3000)
    fitted = kind.from_data(batch, 3, truth.name).fit(batch, tol=1e-4)
    assert_allclose(fitted.emissions.means, truth.means, 0.1, 0.06)
    assert_allclose(fitted.emissions.variances, truth.variances, 0.2, 0.02)
    assert (fitted.viterbi(batch).paths.values == paths.values).mean() > 0.95


@KINDS
@pytest.mark.parametrize("value", [0, 3.3])
def test_a_collapsing_variance_stays_finite(device, kind, value):
    record = np.append(np.full(30, value), np.random.default_rng(0).normal(9, 1, 30))
    fitted = kind.from_data(record, 2).fit(record, pseudocount=0, max_iter=8, tol=-np.inf, device=device)
    assert fitted.emissions.variances[0] < 1e-18 and (np.diff(fitted.history) > -1e-4).all()
    other = [value, value + 1e-3, -1e30, 9]
    assert np.isfinite([*fitted.log_likelihood(other), *fitted.viterbi(other).log_probs]).all()
    assert_allclose(fitted.posterior(other, device=device).values.sum(axis=1), 1)
    assert kind.from_data(record, 2).fit(record).emissions.variances.min() > 1e-4  # The default prior holds it up.


def test_starting_from_awkward_data():
    rng = np.random.default_rng(0)
    values = np.column_stack([np.repeat([0, 5], 1500) + rng.normal(size=3000), np.ones(3000), np.full(3000, np.nan)])
    values[7, 0] = 1e9
    assert_allclose(gk.HMM.from_data(values, 2).emissions.means[:, 0], [0, 5], atol=0.2)
    for family in Gaussian, Poisson, GammaPoisson, Bernoulli:
        assert np.isfinite(gk.HMM.from_data([0, 0, 0], 4, family).fit([0, 0, 0]).log_likelihood([1, 0])).all()


@KINDS
def test_labels_give_each_states_own_moments(device, kind):
    """The values are a billion times their spread away from the means that the model starts with."""
    model = random_model("gaussian", kind=kind)
    batch, paths = model.sample(3, 200)
    values = batch.values + 1e8
    values[::7, 0] = np.nan
    fitted = model.fit(Ragged(values, batch.offsets), paths, pseudocount=0, device=device).emissions
    _, means, variances = moments(np.eye(3)[paths.values], values - 1e8)
    assert_allclose([fitted.means - 1e8, fitted.variances], [means, variances], 1e-6, 1e-7)


def test_pseudocounts_of_each_family():
    def fitted(emissions, values, pseudocount):
        return gk.HMM([1], [[1]], emissions).fit(values, [[0] * len(values)], pseudocount=pseudocount).emissions

    assert_allclose([fitted(Poisson([6]), [0, 0], count).rates.item() for count in (None, 0, 4)], [0.06 / 2.01, 0, 4])
    assert_allclose([fitted(Bernoulli([0.4]), [1, 1], count).means.item() for count in (None, 0, 1)], [0.8, 1, 0.75])
    found = fitted(Gaussian([0], [3]), [2, 4], 2)
    assert_allclose([found.means.item(), found.variances.item()], [3, (3 + 3 + 1 + 1) / 4])
    with pytest.raises(gk.InputError, match="have state '0' emit 2 on track 1, which the model forbids"):
        fitted(Poisson([0]), [0, 2], None)


@pytest.mark.parametrize("guess", [Gaussian([0], [100]), Poisson([1000]), GammaPoisson([1], [1])], ids=repr)
def test_a_poor_guess_hardly_shows_by_default(guess):
    model, values = gk.HMM([1], [[1]], guess), np.random.default_rng(0).negative_binomial(20, 0.2, 300)
    found, plain = (model.fit(values, [[0] * 300], pseudocount=count).emissions for count in (None, 0))
    assert_allclose([found.means, found.variances], [plain.means, plain.variances], 0.002)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_counts_by_record(family):
    model = random_model(family)
    records = random_records(model, [0, 20, 0, 12, 0])
    found = model.expected_counts(records, per_record=True).emissions
    for i, record in enumerate(records):
        alone = model.expected_counts([record]).emissions
        assert_allclose(found.weights[i], alone.weights)
        if len(record):
            assert_allclose([found.means[i], found.variances[i]], [alone.means, alone.variances], atol=1e-12)


def test_precomputed_emissions_have_no_counts():
    semi = gk.load_model("semi-casino").replace(emissions=gk.hmm.emissions.Precomputed(), alphabet=None)
    assert semi.edge_counts([[0, -np.inf], [-1, -2]]).emissions is None


@pytest.mark.parametrize("frozen", ["start", "transitions", "end", "emissions", "means", "variances"])
def test_frozen_parameters_stay_through_restarts(frozen):
    def parameters(model):
        return {"start": model.start, "transitions": model.transitions, "end": model.end} | model.family.parameters

    model = random_model("gaussian")
    records = random_records(random_model("gaussian", seed=1), [60, 40, 7])
    model = model.replace(transitions=0.9 * model.transitions, end=[0.1] * 3)
    fitted = model.fit(records, frozen=[frozen], restarts=2, max_iter=4, tol=-np.inf)
    same = {name for name, values in parameters(fitted).items() if np.array_equal(values, parameters(model)[name])}
    assert same == {"transitions": {"transitions", "end"}, "emissions": {"means", "variances"}}.get(frozen, {frozen})
    assert (np.diff(fitted.history) > 0).all()


def test_frozen_durations_and_symbols():
    model = gk.load_model("semi-casino")
    fitted = model.fit(rolls := model.sample(3, 300)[0], frozen=("durations", "start"), max_iter=2, tol=-np.inf)
    assert fitted.durations == model.durations and (fitted.emissions != model.emissions).all()
    assert_array_equal(model.fit(rolls, frozen="emissions", max_iter=2, tol=-np.inf).emissions, model.emissions)
    with pytest.raises(gk.InputError, match="no 'means'; it has start, transitions, emissions, probabilities, dura"):
        model.fit(rolls, frozen=["means"])


@KINDS
@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_partial_labels_leave_out_the_other_paths(device, kind, name):
    model = random_model(name, kind=kind)
    record = random_records(model, [6], missing=0)[0]
    allowed = np.array([[1, 1, 1], [0, 0, 1], [1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 1, 1]])
    expected = by_enumeration(model, np.where(allowed, log_densities(model.family, record), -np.inf))
    fitted = model.fit([record], [[None, "2", (0, 1), -1, ["0", "2"], None]], device=device, **ONE_STEP)
    assert_allclose(fitted.history, [expected.log_likelihood], 1e-11)
    assert_allclose(fitted.emissions.means, moments(expected.posterior, record)[1], 1e-8)
    best = model.fit([record], Labels(Ragged(np.arange(6), np.array([0, 6])), allowed), "viterbi", **ONE_STEP)
    assert_allclose(best.history, [expected.best], 1e-9)


def test_partial_labels_of_symbols(device):
    model = symbols.random_model(0, 3, order=1)
    batch = symbols.random_batch(0, model, [5, 3])
    codes = symbols.records(batch)
    paths = [(path, p) for path, p in symbols.all_paths(model, codes[0]) if path[1] == 2 and path[3] == 0]
    counts = [
        symbols.count_paths(model, *given)
        for given in ((codes[0], paths), (codes[1], symbols.all_paths(model, codes[1])))
    ]
    fitted = model.fit(batch, [np.ma.masked_equal([9, 2, 9, 0, 9], 9), None], device=device, **ONE_STEP)
    for name in "transitions", "emissions":
        total = sum(getattr(found, name) for found in counts)
        assert_allclose(getattr(fitted, name), total / total.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
def test_sets_that_leave_one_path_count_it(method):
    """In the CpG model, the letter and its side fix the state. The second record has a gap."""
    model = gk.load_model("cpg").replace(transitions=np.full((8, 8), 1 / 8))
    batch, paths = model.sample(2, 400)
    batch.codes[500:520] = 4
    sides = [[model.states[4:] if state > 3 else model.states[:4] for state in path] for path in paths]
    fitted, counted = model.fit(batch, sides, method), model.fit(batch, paths)
    assert_allclose(fitted.transitions, counted.transitions, atol=1e-12 if method == "viterbi" else 0.02)


def test_a_label_stands_for_its_copies_and_may_be_impossible():
    model = CASINO.with_min_length("loaded", 3)
    assert model.fit(["16666"], [[None] + ["loaded"] * 4]).converged
    with pytest.raises(gk.InputError, match="cannot emit record 1 with its labels"):
        model.fit(["16666"], [[None, "fair", "loaded", "fair", None]])
    with pytest.raises(gk.InputError, match="empty set"):
        model.fit(["16"], [[None, ()]])


def test_parameter_counts():
    assert CASINO.n_parameters == 1 + 2 + 10 == CASINO.with_min_length("loaded", 4).n_parameters
    assert gk.load_model("cpg").n_parameters == 7 + 8 * 7
    assert [random_model(name, 3, 2).n_parameters - 8 for name in FAMILIES] == [12, 6, 12, 6, 0]
    durations = [Geometric(3), NegativeBinomial(4, 2), LengthTable([0.2, 0, 0.3], 0.5, 4)]
    assert random_model("poisson", kind=gk.SemiHMM).replace(durations=durations).n_parameters == 2 + 3 + 6 + 1 + 2 + 3


def test_the_criteria_choose_the_true_number_of_states():
    batch, _ = gk.HMM([1 / 3] * 3, 0.85 * np.eye(3) + 0.05, Gaussian([0, 3, 6], [1, 1, 1])).sample(1, 3000)
    assert np.argmin([gk.HMM.from_data(batch, n).fit(batch, tol=1e-4).bic(batch) for n in range(1, 6)]) + 1 == 3
    cpg = gk.load_model("cpg")
    assert_allclose(cpg.bic(["ACNT"]) - cpg.aic(["ACNT"]), 63 * (np.log(3) - 2))


def test_a_model_of_one_cell_type_scores_the_other(data):
    marks = [np.loadtxt(path, np.uint8, skiprows=2) for path in sorted((data / "chromatin").glob("*_binary.txt.gz"))]
    scores = []
    for states in 1, 10:
        model = gk.HMM.from_data(marks[0], states, Bernoulli).fit(marks[0], max_iter=10, tol=-np.inf)
        scores.append(model.log_likelihood(marks[1])[0])
    assert 0.6 * scores[0] < scores[1] < 0
