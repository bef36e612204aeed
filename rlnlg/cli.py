"""The command line: it parses the arguments, calls the public function of the same name, and prints the result."""

import atexit
import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from rlnlg.arguments import parse
from rlnlg.cluster.job import hide_values
from rlnlg.cluster.torchrun import is_follower
from rlnlg.errors import Interrupted, UserError, explaining_exhaustion
from rlnlg.runtime.garbage import collect_rarely


def _execute(arguments: Sequence[str]) -> int:
    command, options = parse(arguments)
    from rlnlg import api  # only now, so that --help is quick

    as_json = options.pop("json", False)
    result = getattr(api, command.replace("-", "_"))(*options.pop("configs", ()), **options)
    if is_follower():
        return 0
    if as_json:
        print(json.dumps(result))
    else:
        _print(command, result, options)
    if command == "submit":
        return result["exit_code"]
    return int(command == "check-reward" and bool(result["errors"]))


def _print(command: str, result: Any, options: dict[str, Any]) -> None:
    from rlnlg.data.outputs import as_line
    from rlnlg.evaluation.printing import print_comparison, print_evaluation, print_plan, print_reward_check

    if options.get("dry_run"):
        print_plan(result)
    elif command == "export":
        print(f"wrote {result['out']}: {', '.join(result['files'])}")
    elif command == "generate":
        if "out" not in options:
            sys.stdout.writelines((as_line(row) if isinstance(row, str) else json.dumps(row)) + "\n" for row in result)
    elif command == "evaluate":
        print_evaluation(result)
    elif command == "train":
        best = "no best checkpoint" if result["best_step"] is None else f"its best at step {result['best_step']}"
        print(f"{result['out']} is at step {result['step']}, with {best}")
    elif command == "check-reward":
        print_reward_check(result)
    elif command == "lm":
        print(f"wrote {result}")
    elif command == "submit":
        print(result["id"])
    else:
        print_comparison(result)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files of outputs are read, whatever the locale
    hide_values()
    if arguments is None:  # the process is ours
        collect_rarely()
        atexit.register(_leave_uncollected)
    try:
        with explaining_exhaustion("use fewer rows, or lower --beams or --max-source-tokens"):
            return _execute(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        return 141
    except (UserError, OSError) as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt as interruption:
        _say(f"interrupted: {interruption}".removesuffix(": "))
        return 128 + (interruption.signal if isinstance(interruption, Interrupted) else 2)


def _leave_uncollected() -> None:
    """Saves the second that collecting takes at exit. It silences stderr, where Triton would report leaks."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _say(message: str) -> None:
    from rlnlg.terminal import say

    if not is_follower():
        say(message)
