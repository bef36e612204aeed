"""A user's function or class as a reward."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.conversations import is_conversation, prompt_messages
from rlnlg.data.example import Example
from rlnlg.data.prompt_fields import filled_prompt
from rlnlg.metrics.metric import Array
from rlnlg.rewards.journal import current_journal
from rlnlg.rewards.reward import RewardError
from rlnlg.rewards.services import call_all
from rlnlg.rewards.syntax import public_options
from rlnlg.rewards.user_code import fingerprint, users_code

SINGULAR = {"outputs": "output", "completions": "completion", "sources": "source", "prompts": "prompt"}
OUTPUT_KEYS = {"outputs", "completions", "output", "completion", "completion_ids"}
GROUP = "group"


@dataclass(frozen=True)
class _Call:
    """The function with its arguments for some outputs."""

    run: Callable[[], Any]
    outputs: Sequence[str]
    examples: Sequence[Example]
    columns: dict[str, Sequence[Any]]
    """What the function gave to `log_extra`."""


class FunctionReward:
    """A user's function as a reward. It gets the arguments that it names, or all of them if it takes `**kwargs`.

    One that names `output` scores a sample at a time. So does an async one, which otherwise gets lists of one.
    One that names `group`, and no output, scores all the samples of a source at a time.
    """

    is_cost = False
    scale = 1.0
    prompts_are_messages = False
    """Whether a plain row's prompt is given as messages too, with any system prompt."""

    def __init__(
        self, name: str, function: Callable[..., Any], options: Mapping[str, Any], settings: Generation
    ) -> None:
        self.name = name
        self.settings = settings
        self.fingerprint = fingerprint(function, public_options(options))
        self.fingerprint_with_secrets = fingerprint(function, options)
        with users_code(f"reward {name} could not be built"):
            built: Any = function(**options) if inspect.isclass(function) else function
            bound = {} if inspect.isclass(function) else options
            self.function: Any = partial(built, **bound)
            signature = inspect.signature(built, annotation_format=Format.STRING)  # they may name what is not imported
            signature.bind_partial(**bound)  # refuses an option that the function does not take
        self.bound = set(bound)
        parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in bound]
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        named = [parameter for parameter in parameters if parameter.kind not in variadic]
        self.takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.named = {parameter.name for parameter in named}
        self.required = {parameter.name for parameter in named if parameter.default is parameter.empty}
        self.settings_with_defaults = {parameter.name for parameter in named if _is_setting(parameter.default)}
        self.needs_references = "references" in self.required
        self.needs_ids = "completion_ids" in self.required
        self.is_async = inspect.iscoroutinefunction(built) or inspect.iscoroutinefunction(built.__call__)
        self.is_single = bool(self.named & {"output", "completion"}) and not self.named & {"outputs", "completions"}
        self.is_grouped = GROUP in self.named and not self.named & OUTPUT_KEYS

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        """The values, with NaN where the function abstained by giving None."""
        if self.is_grouped:
            return self._by_group(outputs, examples)
        if self.is_async or self.is_single:
            return self._one_by_one(outputs, examples)
        call = self._prepared(outputs, examples)
        try:
            with users_code(f'reward {self.name} failed on the batch that starts with example "{examples[0].id}"'):
                result = _listed(call.run())
        except RewardError:
            self._one_by_one(outputs, examples)  # raises with the example at fault, if one is
            raise
        return self._values(call, result)

    def _one_by_one(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        """Scores each sample in a call of its own. Equal samples of an example are scored once."""
        keys = [
            (example, str(output), getattr(output, "ids", None) if "completion_ids" in self.named else None)
            for output, example in zip(outputs, examples, strict=True)
        ]
        distinct = dict(zip(keys, zip(outputs, examples, strict=True), strict=True))
        results = self._run_each([self._prepared([output], [row]) for output, row in distinct.values()])
        scores = dict(zip(distinct, results, strict=True))
        return np.array([scores[key][0] for key in keys])

    def _by_group(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        """Scores each source's samples in one call. A lone output is set against its reference, or else its source."""
        calls, sizes = [], []
        for _, members in groupby(zip(outputs, examples, strict=True), key=lambda pair: id(pair[1])):
            group, rows = map(list, zip(*members, strict=True))
            sizes.append(len(group))
            if len(group) == 1:
                group, rows = [*group, (*rows[0].references, rows[0].source)[0]], rows * 2
            calls.append(self._prepared(group, rows))
        return np.concatenate([values[:size] for values, size in zip(self._run_each(calls), sizes, strict=True)])

    def _run_each(self, calls: Sequence[_Call]) -> list[Array]:
        failures = [f'reward {self.name} failed on example "{call.examples[0].id}"' for call in calls]
        async_results = call_all([call.run for call in calls], failures, self.settings) if self.is_async else None
        values = []
        for index, call in enumerate(calls):
            with users_code(failures[index]):
                result = _listed(async_results[index] if async_results else call.run())
            values.append(self._values(call, [result] if self.is_single else result))
        return values

    def _values(self, call: _Call, results: Any) -> Array:
        """Checks that the results are a finite number or None for each output, and logs any reasons beside them."""
        examples = call.examples
        if not isinstance(results, list) or len(results) != len(examples):
            given = f"{len(results)} values" if isinstance(results, list) else f"a {type(results).__name__}"
            raise RewardError(
                f'reward {self.name} returned {given} for {len(examples)} outputs from example "{examples[0].id}" on;'
                " it must return a list with a number for each"
            )
        values, reasons = zip(*map(_with_reason, results), strict=True) if results else ((), ())
        for value, example in zip(values, examples, strict=True):
            if value is not None and not _is_finite(value):
                raise RewardError(f'reward {self.name} returned {value!r:.40} for example "{example.id}"')
        scores = np.array([math.nan if value is None else float(value) for value in values])
        if said := call.columns | ({"reason": reasons} if any(reasons) else {}):
            current_journal().add_notes(self.name, call.outputs, examples, {"value": list(scores), **said})
        return scores

    def _prepared(self, outputs: Sequence[str], examples: Sequence[Example]) -> _Call:
        """The call with the arguments on offer that the function asks for."""
        journal, columns = current_journal(), dict[str, Sequence[Any]]()
        offered = self._offered(outputs, examples)
        if self.is_grouped:
            offered = {key: values for key, values in offered.items() if key not in OUTPUT_KEYS}
        if self.is_single or self.is_grouped:
            offered = {SINGULAR.get(key, key): values[0] for key, values in offered.items()}
        if self.is_grouped:
            offered[GROUP] = list(map(str, outputs))
        from_trainer = {
            "trainer_state": journal.state,
            "log_metric": journal.log_metric,
            "log_extra": lambda column, values: columns.update({str(column): list(values)}),
        }
        if missing := sorted(self.required - offered.keys() - from_trainer.keys()):
            raise RewardError(
                f'reward {self.name} takes {missing[0]}, but example "{examples[0].id}" offers {", ".join(offered)}'
            )
        offered = from_trainer | offered
        wanted = offered.keys() - self.bound if self.takes_all else self.named
        arguments = {key: value for key, value in offered.items() if key in wanted}
        return _Call(partial(self.function, **arguments), outputs, examples, columns)

    def _offered(self, outputs: Sequence[str], examples: Sequence[Example]) -> dict[str, Any]:
        """Each argument, with a value for each output. As in TRL, a conversation's prompt and answer are messages."""
        rows = [self._columns(example) for example in examples]
        columns = dict.fromkeys(column for row in rows for column in row)
        offered: dict[str, Any] = {
            **{column: [row.get(column) for row in rows] for column in columns},
            "outputs": [str(output) for output in outputs],
            "completions": [
                [{"role": "assistant", "content": str(output)}] if is_conversation(example) else str(output)
                for output, example in zip(outputs, examples, strict=True)
            ],
            **{key: [example.source for example in examples] for key in ("sources", "source")},
            "references": [list(example.references) for example in examples],
            "prompts": [
                prompt_messages(row, self.settings)
                if self.prompts_are_messages or is_conversation(row)
                else str(filled_prompt(row, self.settings))
                for row in examples
            ],
            "id": [example.id for example in examples],
        }
        completions = [output for output in outputs if isinstance(output, Completion)]
        if len(completions) == len(outputs):
            offered["completion_ids"] = [list(output.ids) for output in completions]
        return offered

    def may_read_references(self, example: Example) -> bool:
        """Whether the function is given the example's references, under any name."""
        columns = {name for name, value in example.taken_columns().items() if value != example.source} - {"prompt"}
        return bool(example.references and (self.takes_all or self.named & {"references", *columns}))

    def _columns(self, example: Example) -> dict[str, Any]:
        """The example's columns that a reward may ask for by name.

        In `f(outputs, target=20)`, `target` stays 20 even if the references came from a column of that name.
        """
        taken = example.taken_columns()
        return {name: taken[name] for name in taken if name not in self.settings_with_defaults} | dict(example.columns)


def _is_setting(default: Any) -> bool:
    return isinstance(default, int | float | str) and default != ""


def _listed(result: Any) -> Any:
    result = result.tolist() if hasattr(result, "tolist") else result
    return list(result) if isinstance(result, Iterator | tuple) else result


def _with_reason(result: Any) -> tuple[Any, str | None]:
    """Splits a (value, reason) pair. Anything else is a value with no reason."""
    is_pair = isinstance(result, list | tuple) and len(result) == 2 and isinstance(result[1], str)
    return (result[0], result[1]) if is_pair else (result, None)


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except TypeError, ValueError, OverflowError:
        return False
