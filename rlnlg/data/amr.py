"""Reading AMR graphs in PENMAN notation."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from rlnlg.data.graphs import Edge, Graph
from rlnlg.errors import UserError

DEEPEST = 200
_ALIGNMENT = re.compile(r"~e\.\d+(?:,\d+)*")


def read_amr(text: str) -> tuple[Graph, str]:
    """The graph, and its depth-first linearisation. Neither has variables, sense numbers, alignments or wiki links."""
    tree = _parse(_ALIGNMENT.sub("", text))
    if len(variables := [name for name, _ in tree.nodes()]) > len(set(variables)):
        raise _graph_error(text, "gives one variable to two nodes")
    concepts = {name: re.sub(r"-\d\d$", "", dict(edges).get("/") or name) for name, edges in tree.nodes()}
    numbers = {name: number for number, name in enumerate(concepts)}
    nodes = list(concepts.values())
    edges = []

    def node_number(target: Any) -> int:
        """The number of a variable's node, or of a new node for a constant."""
        name = target[0] if isinstance(target, tuple) else str(target)
        if name in numbers:
            return numbers[name]
        nodes.append(name.strip('"'))
        return len(nodes) - 1

    def walk(node: Any) -> Iterator[str]:
        head = node_number(node)
        yield nodes[head]
        for role, target in node[1]:
            if role in ("/", ":wiki"):
                continue
            if target is None:
                raise _graph_error(text, f"has nothing after {role}")
            tail = node_number(target)
            edges.append(Edge(head, role[1:], tail))
            is_branch = isinstance(target, tuple) and any(edge[0] != "/" for edge in target[1])
            yield from (role, "(", *walk(target), ")") if is_branch else (role, nodes[tail])

    linearised = " ".join(walk(tree.node))
    return Graph(tuple(nodes), tuple(edges)), linearised


def _parse(text: str) -> Any:
    import penman

    without_strings = re.sub(r'"(?:[^"\\]|\\.)*+"', "", text)
    depths = list(accumulate(1 if bracket == "(" else -1 for bracket in re.findall(r"[()]", without_strings)))
    if max(depths, default=0) > DEEPEST:
        raise _graph_error(text, f"is nested more than {DEEPEST} deep")
    # The parser would drop what follows the first graph.
    if depths[-1] or 0 in depths[:-1] or not without_strings.endswith(")"):
        raise _graph_error(text, "is not PENMAN: its first bracket must close at its end")
    try:
        return penman.parse(text)
    except penman.DecodeError as error:
        raise _graph_error(text, f"is not PENMAN: {error.message}") from None


def _graph_error(text: str, problem: str) -> UserError:
    return UserError(f"the graph that starts {text[:40]!r} {problem}")
