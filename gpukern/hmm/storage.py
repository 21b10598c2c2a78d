"""The JSON model file."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from gpukern.checks import whole_number
from gpukern.errors import InputError
from gpukern.formats import HMM_FORMAT
from gpukern.hmm.emissions import context_name, emission_shape
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.states import listed, state_names
from gpukern.sequences import Alphabet, as_alphabet

AnyModel = TypeVar("AnyModel", bound=Parameters)

_MODEL_FIELDS = ("version", "kind", "alphabet", "order", "states", "comment")
_STATE_FIELDS = ("name", "start", "transitions", "end", "emissions", "tied_to", "silent", "comment")


def to_json(model: Parameters) -> str:
    """The file's text, with each of a state's fields on a line."""
    *head, (_, states) = to_document(model).items()
    blocks = [",\n".join(f'      "{k}": {_dumps(v)}' for k, v in state.items()) for state in states]
    lines = ["{", *(f'  "{key}": {_dumps(value)},' for key, value in head), '  "states": [']
    lines += [",\n".join(f"    {{\n{block}\n    }}" for block in blocks), "  ]", "}", ""]
    return "\n".join(lines)


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def to_document(model: Parameters) -> dict[str, Any]:
    leader = {state: group[0] for group in model.tied for state in group[1:]}
    silent, states = set(model.silent), []
    for s, name in enumerate(model.states):
        state: dict[str, Any] = {"name": name}
        if model.start[s]:
            state["start"] = model.start[s]
        row = model.transitions[s]
        state["transitions"] = {model.states[t]: row[t] for t in np.flatnonzero(row)}
        if model.end is not None:
            state["end"] = model.end[s]
        if s in silent:
            state["silent"] = True
        elif s in leader:
            state["tied_to"] = model.states[leader[s]]
        else:
            state["emissions"] = model.emissions[s].tolist()
        states.append(state | model._saved_fields(s))
    head = {**HMM_FORMAT.stamp, "kind": model.kind, "alphabet": model.alphabet.spec, "order": model.order}
    return head | {"states": states}


def from_document(document: Any, kinds: Mapping[str, Callable[[], type[AnyModel]]]) -> AnyModel:
    if not isinstance(document, dict) or "version" not in document:
        raise InputError(f'a model file is a JSON object with "version": {HMM_FORMAT.version}, "alphabet" and "states"')
    document = HMM_FORMAT.upgraded(document)
    kind = document.get("kind", "hmm")
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"the kind must be {' or '.join(kinds)}, not {kind!r}")
    _check_fields(document, _MODEL_FIELDS, ("alphabet", "states"), "the model")
    model_class, states = kinds[kind](), document["states"]
    if not isinstance(states, list) or not states or not all(isinstance(s, dict) and "name" in s for s in states):
        raise InputError('"states" must be a list of objects, each with a "name"')
    names = state_names([state["name"] for state in states], len(states))
    further = model_class.state_fields
    for state in states:
        _check_fields(state, (*_STATE_FIELDS, *further), tuple(further), f"state {state['name']!r}")
    alphabet, order = as_alphabet(document["alphabet"]), whole_number("order", document.get("order", 0))
    arguments = _moves(states, names) | _emissions(states, names, alphabet, order)
    arguments |= {argument: [state[field] for state in states] for field, argument in further.items()}
    if further and (unused := {"end", "silent"} & set(arguments)):
        raise InputError(f'a {kind} model has no "{unused.pop()}" field')
    return model_class(**arguments, alphabet=alphabet, states=names, order=order)


def _check_fields(given: dict[str, Any], known: tuple[str, ...], needed: tuple[str, ...], owner: str) -> None:
    for field in given:
        if field not in known:
            raise InputError(f"{owner} has the unknown field {field!r}; the fields are {', '.join(known)}")
    for field in needed:
        if field not in given:
            raise InputError(f"{owner} needs the field {field!r}")


def _number(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e300:
        raise InputError(f"{what} must be a probability, not {_dumps(value)[:40]}")
    return value


def _entries(given: Any, index: dict[str, int], what: str) -> list[tuple[int, Any]]:
    """The (position, value) pairs of a list in the order of `index`, or of an object with its keys."""
    if isinstance(given, list) and len(given) == len(index):
        return list(enumerate(given))
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a list of {len(index)}, or an object with keys among {listed(list(index))}")
    for key in given:
        if key not in index:
            raise InputError(f"{what} name {key!r}, which is not among {listed(list(index))}")
    return [(index[key], value) for key, value in given.items()]


def _fill(row: np.ndarray, given: Any, index: dict[str, int], what: str) -> None:
    for position, value in _entries(given, index, what):
        row[position] = _number(value, f"each of {what}")


def _moves(states: list[dict[str, Any]], names: tuple[str, ...]) -> dict[str, Any]:
    index, transitions = {name: s for s, name in enumerate(names)}, np.zeros((len(names), len(names)))
    for row, state in zip(transitions, states, strict=True):
        _fill(row, state.get("transitions", {}), index, f"the transitions of state {state['name']!r}")
    fields = ["start", "end"] if any("end" in state for state in states) else ["start"]
    return {"transitions": transitions} | {
        field: [_number(state.get(field, 0), f"the {field} of state {state['name']!r}") for state in states]
        for field in fields
    }


def _emissions(states: list[dict[str, Any]], names: tuple[str, ...], alphabet: Alphabet, order: int) -> dict[str, Any]:
    emissions = np.zeros(emission_shape(len(names), alphabet, order))
    symbols = {alphabet.decode(np.array([code])): code for code in range(alphabet.size)}
    contexts = {context_name(c, alphabet, order): c for c in range(alphabet.size**order)} if order else {}
    emitters = {state["name"]: s for s, state in enumerate(states) if "emissions" in state}
    silent, tied = [], dict[int, list[int]]()
    for s, state in enumerate(states):
        what, leader = f"the emissions of state {names[s]!r}", state.get("tied_to")
        if ("emissions" in state) + ("tied_to" in state) + (state.get("silent") is True) != 1:
            raise InputError(f'state {names[s]!r} needs one of "emissions", "tied_to" and "silent": true')
        if "tied_to" in state:
            if not isinstance(leader, str) or leader not in emitters:
                raise InputError(f"state {names[s]!r} is tied to {leader!r}, which is no state with emissions")
            tied.setdefault(emitters[leader], []).append(s)
        elif "emissions" not in state:
            silent.append(s)
        elif order:
            for context, row in _entries(state["emissions"], contexts, what):
                _fill(emissions[s, context], row, symbols, what)
        else:
            _fill(emissions[s], state["emissions"], symbols, what)
    for first, others in tied.items():
        emissions[others] = emissions[first]
    optional = {"silent": silent, "tied": [[first, *others] for first, others in tied.items()]}
    return {"emissions": emissions} | {name: value for name, value in optional.items() if value}
