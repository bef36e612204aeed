"""The files that a user's reward or agent needs, so that it can be built on another machine."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

SECRET_NAME = re.compile(
    r"^\.|^id_[a-z0-9]+$|\.(env|pem|p12|pfx|jks|ppk)$"
    r"|(^|[-_. ])((api)?keys?|token|secrets?|credentials?|passwords?|service.?account)([-_. ]|$)",
    re.IGNORECASE,
)
SECRET_FOLDER = re.compile(r"(api.?)?keys|secrets?|credentials?|passwords?", re.IGNORECASE)
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
LONGEST_NAME = 200


def is_secret(path: Path, root: Path) -> bool:
    """Whether a file may hold a secret: it is hidden, is named as keys are, or opens with a private key.

    The names of its folders under `root` count too. A module's name does not, as its code is needed.
    """
    with path.open("rb") as file:
        opening = file.read(2**16)
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    is_module = path.suffix == ".py" and path.name[0] != "."
    return bool(PRIVATE_KEY.search(opening) or (is_named_as_secret(path.name, folders) and not is_module))


def is_named_as_secret(name: str, folders: Sequence[str]) -> bool:
    """Whether a file's name, or that of one of its folders, is usual for secrets."""
    return bool(SECRET_NAME.search(name)) or any(map(SECRET_FOLDER.fullmatch, folders))


def source_of(target: str) -> tuple[Path, Path] | None:
    """For `FILE.py:NAME`, or a `MODULE:NAME` in the working directory: the folder it imports from, and its file."""
    place = target.rpartition(":")[0]
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve()
        return path.parent, path
    files = list(_module_files(Path.cwd(), place)) if place else []
    return (Path.cwd(), files[-1]) if files else None


def needed_files(root: Path, source: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """The source, the modules under the root that it imports, and files that their strings name.

    Those are looked for in the root, beside each module and in `folders`. Secrets are among them.
    """
    files = [source, *_module_files(root, ".".join(source.relative_to(root).parts[:-1]))]
    for file in files:
        if file.suffix == ".py":
            files += [path for path in dict.fromkeys(_named_in(file, root, folders)) if path not in files]
    return list(dict.fromkeys(files))


def _named_in(file: Path, root: Path, folders: Sequence[Path]) -> Iterator[Path]:
    strings = []
    with suppress(SyntaxError, ValueError):  # importing it says so
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (path for alias in node.names for path in _module_files(root, alias.name))
            elif isinstance(node, ast.ImportFrom):
                base = file.parents[node.level - 1] if node.level else root
                names = (f"{node.module or ''}.{alias.name}" for alias in node.names)
                yield from (path for name in names for path in _module_files(base, name) if root in path.parents)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _is_inside(node.value):
                strings.append(node.value)
    bases = [file.parent, root, *folders]
    bases += [base / name for base in bases for name in strings if name[0] != "." and (base / name).is_dir()]
    yield from (base / name for base in bases for name in strings if (base / name).is_file())


def _is_inside(name: str) -> bool:
    is_plain = 0 < len(name.encode(errors="replace")) < LONGEST_NAME and name.isprintable()
    return is_plain and not Path(name).is_absolute() and not re.search(r"(^|/)\.[^/]+/|(^|/)\.\.$", name)


def _module_files(root: Path, name: str) -> Iterator[Path]:
    for part in filter(None, name.split(".")):
        root /= part
        yield from (file for file in (root / "__init__.py", root.with_name(f"{part}.py")) if file.is_file())
