"""The functions of a file, in any language that has a `Grammar`."""

from collections.abc import Iterator

from tree_sitter import Language, Node, Parser

from tfrl.grading.languages import known
from tfrl.grading.languages.protocol import Grammar
from tfrl.tasks import places

_MOST_LINES = 80  # A longer function that holds others is taken for a module.


def spans(path: str, text: str) -> Iterator[tuple[str, range]]:
    """The qualified name and the lines of each function, and in Python of each class too."""
    if language := known.of_path(path):
        for name, node, _ in definitions(language.grammar, parse(language.grammar, path, text)):
            yield name, range(node.start_point.row + 1, node.end_point.row + 2)
    elif path.endswith(".py"):
        yield from ((name, range(each.lineno, (each.end_lineno or 0) + 1)) for name, each in places.definitions(text))


def parse(grammar: Grammar, path: str, text: str) -> Node:
    """What does not parse becomes nodes of errors."""
    return Parser(Language(grammar.load(path))).parse(text.encode(errors="replace")).root_node


def definitions(grammar: Grammar, root: Node | None) -> Iterator[tuple[str, Node, Node]]:
    """Each with its name and its body. One that is nested belongs to the one around it, unless that wraps a module."""
    waiting = [(root, "")] if root else []
    while waiting:
        node, prefix = waiting.pop()
        body = node.child_by_field_name("body")
        if node.type in grammar.functions and body and (name := _name(node)):
            wraps = height(node) > _MOST_LINES and any(
                each.type in grammar.functions and _name(each) for each in below(body, frozenset())
            )
            if not wraps:
                yield prefix + name, node, body
                continue
        prefix = f"{_name(node)}." if node.type in grammar.classes and _name(node) else prefix
        waiting += [(child, prefix) for child in reversed(node.named_children)]


def _name(node: Node) -> str:
    """Its own, or that which it is assigned to or exported as."""
    parent = node.parent or node
    places = (node.child_by_field_name("name"), *map(parent.child_by_field_name, ("name", "left", "key")))
    name = next((text_of(each) for each in places if each and each != node), "")
    return name or ("default" if parent.type.startswith("export") else "")


def below(top: Node, closed: frozenset[str]) -> Iterator[Node]:
    """It and all within it, in the order of the text."""
    waiting = [top]
    while waiting:
        if (node := waiting.pop()).type not in closed:
            yield node
            waiting += reversed(node.named_children)


def height(node: Node) -> int:
    return node.end_point.row - node.start_point.row


def text_of(node: Node) -> str:
    return (node.text or b"").decode()
