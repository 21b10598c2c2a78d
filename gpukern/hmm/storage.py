"""The JSON model file."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpukern.checks import listed, whole_number
from gpukern.errors import InputError
from gpukern.formats import HMM_FORMAT
from gpukern.hmm.emissions import Categorical, Family, Numeric, Precomputed, family_class
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.states import first_tied, state_names
from gpukern.sequences import as_alphabet

Fields = dict[str, Any]
AnyModel = TypeVar("AnyModel", bound=Parameters)

_MODEL_FIELDS = ("version", "kind", "family", "states", "comment")
_STATE_FIELDS = ("name", "start", "transitions", "end", "emissions", "tied_to", "silent", "comment")
_dumps = partial(json.dumps, ensure_ascii=False)


def to_json(model: Parameters) -> str:
    """The file's text, with each field on a line."""

    def lines(fields: Fields, indent: int) -> str:
        return ",\n".join(f'{" " * indent}"{name}": {_dumps(value)}' for name, value in fields.items())

    if model.alphabet:  # Version 1 can hold it, so every release opens it.
        head = {**HMM_FORMAT.stamp_at(1), "kind": model.kind, "alphabet": model.alphabet.spec, "order": model.order}
    else:
        titles = {"tracks": model.family.titles} if model.family.titles else {}
        head = {**HMM_FORMAT.stamp, "kind": model.kind, "family": model.family.name, **titles}
    states = ",\n".join(f"    {{\n{lines(fields, 6)}\n    }}" for fields in _saved_states(model))
    return f'{{\n{lines(head, 2)},\n  "states": [\n{states}\n  ]\n}}\n'


def _saved_states(model: Parameters) -> Iterator[Fields]:
    names, silent = model.states, set(model.silent)
    for s, first in enumerate(first_tied(model.tied, len(names))):
        fields: Fields = {"name": names[s]}
        if model.start[s]:
            fields["start"] = model.start[s]
        row = model.transitions[s]
        fields["transitions"] = {names[t]: row[t] for t in np.flatnonzero(row)}
        if model.end is not None:
            fields["end"] = model.end[s]
        if s in silent:
            fields["silent"] = True
        elif s != first:
            fields["tied_to"] = names[first]
        else:
            own = {name: values[s].tolist() for name, values in model.family.parameters.items()}
            fields["emissions"] = own["probabilities"] if model.alphabet else own
        yield fields | model._saved_fields(s)


def from_document(document: Any, kinds: Mapping[str, Callable[[], type[AnyModel]]]) -> AnyModel:
    """The model that parsed JSON describes. `kinds[name]()` is the class of each kind."""
    if not isinstance(document, dict) or "version" not in document:
        raise InputError('a model file is a JSON object with "version": 1, "alphabet" and "states"')
    document = HMM_FORMAT.upgraded(document)
    kind = document.get("kind", "hmm")
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"the kind must be {' or '.join(kinds)}, not {kind!r}")
    family = family_class(document.get("family", "categorical"))
    if family is Categorical:
        _check_fields(document, (*_MODEL_FIELDS, "alphabet", "order"), ("alphabet", "states"), "the model")
    else:
        _check_fields(document, _MODEL_FIELDS + ("tracks",) * issubclass(family, Numeric), ("states",), "the model")
    model_class, states = kinds[kind](), document["states"]
    if not isinstance(states, list) or not states or not all(isinstance(s, dict) and "name" in s for s in states):
        raise InputError('"states" must be a list of objects, each with a "name"')
    names = state_names([state["name"] for state in states], len(states))
    further = model_class.state_fields
    for state in states:
        _check_fields(state, (*_STATE_FIELDS, *further), tuple(further), f"state {state['name']!r}")
    arguments = _moves(states, names) | _emissions(document, family, names)
    arguments |= {argument: [state[field] for state in states] for field, argument in further.items()}
    if further and (unused := {"end", "silent"} & set(arguments)):
        raise InputError(f'a {kind} model has no "{unused.pop()}" field')
    return model_class(**arguments, states=names)


def _check_fields(given: Fields, known: tuple[str, ...], needed: tuple[str, ...], owner: str) -> None:
    for field in given:
        if field not in known:
            raise InputError(f"{owner} has the unknown field {field!r}; the fields are {', '.join(known)}")
    for field in needed:
        if field not in given:
            raise InputError(f"{owner} needs the field {field!r}")


def _number(value: Any, what: str, wanted: str = "a probability") -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e300:
        raise InputError(f"{what} must be {wanted}, not {_dumps(value)[:40]}")
    return value


def _fill(array: np.ndarray, given: Any, axes: list[dict[str, int]], what: str) -> None:
    """Read nested lists or objects into the array. `axes` gives the position of each key along each of its axes."""
    index, *inner = axes
    if isinstance(given, list) and len(given) == len(index):
        if not inner and set(map(type, given)) == {float}:  # As `to_json` writes them, perhaps by the million.
            array[:] = given
            return
        given = dict(zip(index, given, strict=True))
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a list of {len(index)}, or an object with keys among {listed(list(index))}")
    for key, value in given.items():
        if key not in index:
            raise InputError(f"{what} name {key!r}, which is not among {listed(list(index))}")
        if inner:
            _fill(array[index[key]], value, inner, what)
        else:
            array[index[key]] = _number(value, f"each of {what}")


def _moves(states: list[Fields], names: tuple[str, ...]) -> Fields:
    """The arguments `start`, `transitions` and `end`."""
    axes, transitions = [{name: s for s, name in enumerate(names)}], np.zeros((len(names), len(names)))
    for row, state in zip(transitions, states, strict=True):
        _fill(row, state.get("transitions", {}), axes, f"the transitions of state {state['name']!r}")
    fields = ["start", "end"] if any("end" in state for state in states) else ["start"]
    return {"transitions": transitions} | {
        field: [_number(state.get(field, 0), f"the {field} of state {state['name']!r}") for state in states]
        for field in fields
    }


def _emissions(document: Fields, family: type[Family], names: tuple[str, ...]) -> Fields:
    """The arguments `emissions`, `silent` and `tied`."""
    states = document["states"]
    emitters = {state["name"]: s for s, state in enumerate(states) if "emissions" in state}
    silent, tied = [], dict[int, list[int]]()
    for s, state in enumerate(states):
        if ("emissions" in state) + ("tied_to" in state) + (state.get("silent") is True) != 1:
            raise InputError(f'state {names[s]!r} needs one of "emissions", "tied_to" and "silent": true')
        if state.get("silent") is True:
            silent.append(s)
        elif "emissions" in state:
            continue
        elif isinstance(other := state["tied_to"], str) and other in emitters:
            tied.setdefault(emitters[other], [emitters[other]]).append(s)
        else:
            raise InputError(f"state {names[s]!r} is tied to {other!r}, which is no state with emissions")
    if not emitters:
        raise InputError("every state is silent; a model needs one that emits")
    given = {f"the emissions of state {name!r}": states[s]["emissions"] for name, s in emitters.items()}
    found = _symbols(document, given) if family is Categorical else _numbers(document, given, family)
    ranks = {name: rank for rank, name in enumerate(emitters)}  # A silent state takes any, which the model drops.
    optional = {"silent": silent, "tied": list(tied.values())}
    emissions = found[[ranks.get(state.get("tied_to", state["name"]), 0) for state in states]]
    return {"emissions": emissions} | {name: value for name, value in optional.items() if value}


def _symbols(document: Fields, given: Fields) -> Family:
    """`given` has each emitting state's field, under the words by which a message names it."""
    alphabet, order = as_alphabet(document["alphabet"]), whole_number("order", document.get("order", 0))
    rows = np.zeros(Categorical.shape(len(document["states"]), alphabet, order))[: len(given)]
    axes = Categorical.keys(alphabet, order)
    for row, (what, field) in zip(rows, given.items(), strict=True):
        _fill(row, field, axes, what)
    return Categorical(rows, alphabet, order)


def _numbers(document: Fields, given: Fields, family: Any) -> Family:
    names = ("columns",) if family is Precomputed else family.parameter_names
    for what, field in given.items():
        if not isinstance(field, dict) or field.keys() != set(names):
            raise InputError(f"{what} must be an object with the fields {', '.join(names)}")
        for name, values in field.items():
            for value in values if isinstance(values, list) else [values]:
                _number(value, f"each of {what}", f"a number, in {name}")
    titles = {"titles": document["tracks"]} if "tracks" in document else {}
    return family(**{name: [field[name] for field in given.values()] for name in names}, **titles)
