"""Writing a run's config.yaml, which people edit and give back to the command that wrote it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import yaml

from rlnlg.redaction import redact_all
from rlnlg.storage.store import CONFIG, Store

KeyPath = tuple[str, ...]


def write_config(store: Store, content: bytes) -> None:
    """Brings the settings up to date. Each comment stays with its key, as does a secret that the user put there."""
    old = (store.read(CONFIG) or b"").decode("utf-8-sig", errors="replace")
    new = content.decode()
    try:
        old_settings = yaml.safe_load(old)
        settings = _with_secrets_of(old_settings, yaml.safe_load(new))
        if settings == old_settings:
            return
        new = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        comments = _comments(old)
    except yaml.YAMLError:
        comments = {(): [f"# {line}" for line in old.splitlines()]}
    lines = [f"{line}\n" for line in new.removesuffix("\n").split("\n")]
    for path, number in _key_lines(new).items():
        indent = "  " * (len(path) - 1)
        lines[number] = "".join(f"{indent}{comment}\n" for comment in comments.pop(path, [])) + lines[number]
    lines += [f"{comment}\n" for without_key in comments.values() for comment in without_key]
    store.write(CONFIG, "".join(lines).encode())


def _with_secrets_of(old: Any, new: Any) -> Any:
    """The new settings, with each old value that differs from its new one only by holding a secret."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _with_secrets_of(old.get(key), value) for key, value in new.items()}
    return old if redact_all(old) == new else new


def _comments(text: str) -> dict[KeyPath, list[str]]:
    """The comments of each key: those on its line, and those between it and the key before."""
    scalars = [token for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
    spans = [(token.start_mark, token.end_mark) for token in scalars]
    quoted = {index for start, end in spans if start and end for index in range(start.index, end.index)}
    blanked = "".join(
        " " if index in quoted and character == "#" else character for index, character in enumerate(text)
    )
    key_lines = _key_lines(text)
    comments: defaultdict[KeyPath, list[str]] = defaultdict(list)
    for comment in re.finditer(r"#[^\r\n]*", blanked):
        number = text.count("\n", 0, comment.start())
        owner = next((path for path, line in key_lines.items() if line >= number), ())
        comments[owner].append(comment[0])
    return comments


def _key_lines(text: str) -> dict[KeyPath, int]:
    """The line number of each key, from 0."""

    def walk(node: yaml.Node | None, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
        if not isinstance(node, yaml.MappingNode):
            return
        for key, value in node.value:
            yield (*path, key.value), text.count("\n", 0, key.start_mark.index)
            yield from walk(value, (*path, key.value))

    return dict(walk(yaml.compose(text, yaml.SafeLoader), ()))
