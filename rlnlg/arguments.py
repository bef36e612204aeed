"""The commands' arguments and their help. The flags of config keys are generated from the config's schema."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rlnlg.config import STAGES, TASKS, Columns, Config, Drawing, Generation, Placement, Scope
from rlnlg.config.defaults import choices, default_text, description
from rlnlg.config.keys import Keys
from rlnlg.config.schema import STAGE_KEYS
from rlnlg.errors import UserError
from rlnlg.runtime.prompts import with_line_breaks
from rlnlg.version import VERSION

JOBS = ("run", "train", "sweep")
SUMMARIES = {
    "demo": "MLE, RL and their comparison on packaged data",
    "run": "MLE, RL and their comparison on your data",
    "train": "one stage of training; the same command again resumes it",
    "sweep": "many runs on Ray Tune, a choice on validation, and one comparison",
    "submit": "run, train or sweep as a job on a Ray cluster",
    "generate": "write a system's outputs",
    "evaluate": "score a system",
    "compare": "test the differences between systems",
    "export": "write a run's model with a model card, to hand over",
    "check-reward": "try a reward on sound and on degenerate text",
    "lm": "estimate an n-gram language model for fluency",
}
SYSTEM = "a run, a checkpoint, a hub name, a file of outputs, column:NAME, or a baseline: copy, lead-3, oracle, names"
LONGEST_DEFAULTS = 110
"""In characters. Where the tasks' defaults take more, the help gives the default task's alone."""


class Parser(argparse.ArgumentParser):
    """A parser that leaves out the options that were not given, and raises where argparse would exit."""

    def __init__(self, shows_all: bool = False, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, add_help=False, **settings)
        self.shows_all = shows_all

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")

    def add_sections(self, *schemas: type[Keys], added: Sequence[str] = ()) -> None:
        """Adds a group of flags for each section, less the keys that were `added` already."""
        for section in (section for schema in schemas for section in schema.sections()):
            group = self.add_argument_group(section.title)
            for key in section.model_fields:
                if key not in added:
                    _add_key(group, key, is_shown=self.shows_all or not section.is_architectural)


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the options that were given. It prints the help or the version where asked to."""
    if not arguments or arguments[0] not in SUMMARIES:
        _main_parser().parse_args(arguments)  # prints and exits, or refuses
    command = arguments[0]
    parser = _command_parser(command, shows_all="--help-all" in arguments)
    if command == "submit":
        options = vars(parser.parse_args(arguments[1:]))
        job = options.pop("job")
        if job[0] not in JOBS:
            parser.error(f"a job is run, train or sweep, not {job[0]}")
        options |= parse(job)[1]
        return command, options | {"configs": [job[0], *options.get("configs", ())]}
    options = vars(parser.parse_intermixed_args(arguments[1:]))
    if command in JOBS and "out" not in options and "dry_run" not in options:
        parser.error("the following arguments are required: --out")
    if command == "check-reward" and "reward" not in options:
        parser.error("name the reward to check")
    return command, options


def _main_parser() -> Parser:
    parser = Parser(prog="rlnlg", description="RL fine-tuning and honest evaluation of text generators.")
    parser.add_argument("-h", "--help", action="help", help="show this help")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in SUMMARIES.items():
        commands.add_parser(name, help=summary)
    return parser


def _command_parser(command: str, shows_all: bool) -> Parser:
    add_arguments, usage = COMMANDS[command]
    parser = Parser(shows_all, prog=f"rlnlg {command}", description=SUMMARIES[command], usage=f"%(prog)s {usage}")
    add_arguments(parser)
    general = parser.add_argument_group("General")
    if command not in ("generate", "lm"):
        general.add_argument("--json", action="store_true", help="print the result as one JSON object")
    general.add_argument("-h", "--help", action="help", help="show this help")
    if command in JOBS:
        general.add_argument("--help-all", action="help", help="also show the keys of architectures and of each stage")
    return parser


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _add_key(group: Any, key: str, is_shown: bool = True) -> None:
    annotation = Config.model_fields[key].annotation
    settings: dict[str, Any] = {"metavar": "|".join(choices(key)) or ("N" if annotation in (int, float) else None)}
    if annotation is bool:
        settings = {"metavar": "on|off", "nargs": "?", "const": "on"}
    if key in ("prompt", "system_prompt"):
        settings["type"] = with_line_breaks
    text = f"{description(key)}{_defaults(key)}".replace("%", "%%") if is_shown else argparse.SUPPRESS
    group.add_argument(_flag(key), help=text, **settings)


def _defaults(key: str) -> str:
    """A key's default in brackets, with the tasks that have another."""
    usual = default_text(key)
    if usual == "required":
        return " (required)"
    by_task = {task: default_text(key, task) for task in TASKS}
    others = "; ".join(f"{task}: {text}" for task, text in by_task.items() if text != usual)
    if len(others) > LONGEST_DEFAULTS:
        others = "other tasks have their own"
    if others:
        return f" (default: {usual or 'none'}; {others})"
    return f" (default: {usual})" if usual else ""


def _training(parser: Parser, add_own_arguments: Callable[[Parser], None] | None = None) -> None:
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="YAML files, merged left to right")
    common, group = Config.keys_in(Scope.COMMON), parser.add_argument_group("Most used")
    group.add_argument("--out", metavar="DIR", help="a folder, or an s3:// address (required)")
    if parser.prog != "rlnlg sweep":
        text = "write nothing; show the settings, and estimate the time, memory and disk from a few steps"
        parser.add_argument("--dry-run", action="store_true", help=text)
    for key in common:
        _add_key(group, key)
    if add_own_arguments:
        add_own_arguments(parser)
    parser.add_sections(Config, added=common)


def _stage_keys(parser: Parser) -> None:
    group = parser.add_argument_group("One stage", "--mle-KEY and --rl-KEY set a key for that stage alone")
    for stage in STAGES:
        for key in STAGE_KEYS:
            is_shown = parser.shows_all or key in ("steps", "lr", "batch_size")
            text = f"{_flag(key)} of the {stage.upper()} stage" if is_shown else argparse.SUPPRESS
            group.add_argument(_flag(f"{stage}_{key}"), metavar="VALUE", help=text)


def _search(parser: Parser) -> None:
    group = parser.add_argument_group("Search")
    group.add_argument("--grid", metavar="KEY=A,B", action="append", help="try every combination; seeds are averaged")
    ranges = "A,B or uniform(LOW,HIGH), loguniform(LOW,HIGH), randint(LOW,HIGH)"
    group.add_argument("--random", metavar="KEY=VALUES", action="append", help=f"draw values from {ranges}")
    group.add_argument("--draws", type=int, metavar="N", help="draws of the random keys (default: 8)")
    _stage_keys(parser)


def _demo(parser: Parser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: runs/demo)")


def _submit(parser: Parser) -> None:
    parser.add_argument("--address", metavar="URL", required=True, help="the address of the cluster's dashboard")
    parser.add_argument("--env", metavar="NAME", action="append", help="forward this environment variable")
    parser.add_argument(
        "--pip", metavar="REQUIREMENT", action="append", help="install this, or a .txt file's list, for the job"
    )
    parser.add_argument("--include", metavar="PATH", action="append", help="also upload this, for a reward to read")
    parser.add_argument("--detach", action="store_true", help="return once the job is submitted")
    parser.add_argument("job", nargs="+", metavar="-- run|train|sweep ...", help="the command, as it would be run here")


def _export(parser: Parser) -> None:
    parser.add_argument("model", metavar="RUN", help="a run, a stage or a checkpoint")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder (required)")


def _decoded_rows(parser: Parser, needs_data: bool = True) -> None:
    parser.add_argument("--data", required=needs_data, help="the rows: a file, a folder of splits, or hf:NAME")
    parser.add_argument("--split", choices=("train", "validation", "test"), help="the split to read (default: test)")
    group = parser.add_argument_group(Drawing.title)
    for key, field in Drawing.model_fields.items():
        group.add_argument(_flag(key), metavar="REWARD|mbr" if key == "pick" else "N", help=field.description)
    parser.add_argument("--precision", metavar="fp32|bf16", help=f"{description('eval_precision')} (default: fp32)")
    parser.add_sections(Generation, Columns, Placement, added=["eval_precision"])


def _generate(parser: Parser) -> None:
    parser.add_argument("system", metavar="SYSTEM", help=SYSTEM)
    _decoded_rows(parser)
    parser.add_argument("--out", metavar="FILE", help="write an output a line, or JSON Lines if it is named .jsonl")
    parser.add_argument(
        "--ranking", action="store_true", help="give JSON Lines with an extractor's rank and score for every sentence"
    )
    parser.add_argument("--plans", action="store_true", help="give JSON Lines with each output's plan")


def _scoring(parser: Parser) -> None:
    _decoded_rows(parser, needs_data=False)
    parser.add_argument("--references", metavar="FILE", nargs="+", help="files of references, with or without --data")
    parser.add_argument("--group-by", metavar="COLUMN", help="also give the results for each value of this column")
    parser.add_argument("--scores", metavar="FILE.jsonl", help="also write each output's own scores")


def _evaluate(parser: Parser) -> None:
    parser.add_argument("system", metavar="SYSTEM", help=SYSTEM)
    _scoring(parser)


def _compare(parser: Parser) -> None:
    parser.add_argument(
        "systems",
        nargs="+",
        metavar="SYSTEM",
        help=f"{SYSTEM}; NAME=PATTERN groups seeds; MODEL(key=value) decodes one in its own way",
    )
    _scoring(parser)
    parser.add_argument("--all-pairs", action="store_true", help="also test each two systems on the primary metric")
    parser.add_argument("--table", metavar="FILE", action="append", help="also write a table as .md, .tex or .csv")
    parser.add_argument("--outputs", metavar="FILE.csv", help="also write the outputs side by side")
    parser.add_argument("--report", metavar="FILE.html", help="also write a page with the outputs")


def _check_reward(parser: Parser) -> None:
    parser.add_argument("reward", nargs="?", metavar="REWARD", help="the reward, written as for training")
    parser.add_argument("--reward", metavar="REWARD", help=argparse.SUPPRESS)
    parser.add_argument("--data", help="rows to try it on (default: the demo's)")
    parser.add_sections(Generation, Columns)


def _lm(parser: Parser) -> None:
    parser.add_argument("--data", required=True, help="a text file, or data whose training references to use")
    parser.add_argument("--out", metavar="FILE.arpa", required=True, help="the file to write the model to")
    parser.add_argument("--order", type=int, metavar="N", help="the n-grams' length, from 2 to 6 (default: 3)")
    parser.add_sections(Columns)


TRAINING_USAGE = "[CONFIG ...] --data DATA --out DIR [options]"
COMMANDS: dict[str, tuple[Callable[[Parser], None], str]] = {
    "demo": (_demo, "[--out DIR]"),
    "run": (lambda parser: _training(parser, _stage_keys), TRAINING_USAGE),
    "train": (_training, TRAINING_USAGE),
    "sweep": (lambda parser: _training(parser, _search), TRAINING_USAGE),
    "submit": (_submit, "--address URL [options] -- run|train|sweep ..."),
    "generate": (_generate, "SYSTEM --data DATA [options]"),
    "evaluate": (_evaluate, "SYSTEM --data DATA [options]"),
    "compare": (_compare, "SYSTEM [SYSTEM ...] --data DATA [options]"),
    "export": (_export, "RUN --out DIR"),
    "check-reward": (_check_reward, "REWARD [options]"),
    "lm": (_lm, "--data DATA --out FILE.arpa [options]"),
}
"""For each command, the function that adds its arguments, and its line of usage."""
