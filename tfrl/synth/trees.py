"""Finds functions, and the faults that can be put into them, in any language that has a `Grammar`."""

import functools
import random
import re
from collections.abc import Iterator, Sequence
from typing import cast

from tree_sitter import Node

from tfrl.grading.languages import outline
from tfrl.grading.languages.outline import below, height, text_of
from tfrl.grading.languages.protocol import Grammar
from tfrl.synth import slips
from tfrl.synth.faults import Fault, Kind
from tfrl.synth.functions import Function, squeezed

_LONGEST_LINE = 500  # A file with a longer one was written by a program.
_Edit = tuple[Kind, int, int, str]  # The bytes that are replaced, and by what.


class Trees:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar

    def parse(self, path: str, text: str) -> Node | None:
        root = outline.parse(self._grammar, path, text)
        return None if root.has_error or re.search("[\ud800-\udfff]", text) else root

    def functions_of(self, path: str, text: str) -> Iterator[Function]:
        lines, last = _lines(text), 0
        plain = max(map(len, lines), default=0) <= _LONGEST_LINE and not re.search(r"\r(?!\n)", text)
        for name, node, body in outline.definitions(self._grammar, self.parse(path, text) if plain else None):
            if (first := node.start_point.row + 1) > last:  # Each has its lines to itself.
                last = node.end_point.row + 1
                yield Function(path, name, first, last, "".join(lines[first - 1 : last]), squeezed(text_of(body)))

    def faults_of(self, function: Function, text: str, rng: random.Random) -> list[Fault]:
        """One for each place where a fault fits. `text` is that of the function's file."""
        definitions = outline.definitions(self._grammar, self.parse(function.path, text))
        node, body = next((node, body) for _, node, body in definitions if node.start_point.row + 1 == function.first)
        parameters = node.child_by_field_name("parameters")
        patterns = (
            each.child_by_field_name("pattern") or each for each in (parameters.named_children if parameters else ())
        )
        names = [text_of(each) for each in patterns if each.type == self._grammar.name]
        offset = len("".join(_lines(text)[: function.first - 1]).encode())

        def fault(line: int, kind: Kind, start: int, end: int, new: str) -> Fault:
            source = functools.partial(_edited, function.source, start - offset, end - offset, new)
            return Fault(kind, function, line, function, source)

        inner = below(body, self._grammar.untouched)
        found = [fault(each.start_point.row + 1, *edit) for each in inner for edit in self._edits(each, names, rng)]
        if body.type == self._grammar.block and body.named_children and function.last - function.first > 3:
            start, end = body.named_children[0].start_byte, body.named_children[-1].end_byte
            found.append(fault(function.first, "deleted", start, end, self._grammar.unwritten))
        return found

    def _edits(self, node: Node, names: Sequence[str], rng: random.Random) -> Iterator[_Edit]:
        grammar, parent, text = self._grammar, node.parent, text_of(node)
        assert parent

        def becomes(kind: str, old: Node, new: str) -> _Edit:
            return cast(Kind, kind), old.start_byte, old.end_byte, new

        if node.type in grammar.operations and (operator := node.child_by_field_name("operator")):
            of_text = any(each.type in grammar.texts for each in below(node, frozenset({grammar.call})))
            for kind, changes in grammar.operators.items():
                if text_of(operator) in changes and not (kind == "arithmetic" and of_text):
                    yield becomes(kind, operator, rng.choice(changes[text_of(operator)]))
        if node.type == grammar.number and text.isdecimal():
            yield becomes("constant", node, str(abs(int(text) + rng.choice((-1, 1)))))
        if node.type in ("true", "false"):
            yield becomes("constant", node, "false" if node.type == "true" else "true")
        if node.type in grammar.conditionals and (test := node.child_by_field_name("condition")):
            test = test.named_children[0] if test.children and test.children[0].type == "(" else test
            if test.type in (grammar.name, grammar.call, grammar.member):
                yield becomes("condition", test, grammar.negation + text_of(test))
            elif test.children and test.children[0].type == grammar.negation:
                yield becomes("condition", test.children[0], "")
        if parent.type == grammar.block and parent.named_child_count > 1 and self._can_go(node):
            before = node.prev_sibling
            yield "statement", before.end_byte if before else node.start_byte, node.end_byte, ""
        if node.type == grammar.call and (listed := node.child_by_field_name("arguments")):
            one, other = (*listed.named_children, None, None)[:2]
            short = one and other and not height(listed) and text_of(one) != text_of(other)
            if one and other and short and {one.type, other.type}.isdisjoint(grammar.functions):
                yield "arguments", one.start_byte, other.end_byte, f"{text_of(other)}, {text_of(one)}"
        if node.type == grammar.name and self._is_read(node, parent):
            if text in names and len(names) > 1:
                yield becomes("variable", node, rng.choice([name for name in names if name != text]))
            if "name" in grammar.slips and (typed := slips.misspelt(text, rng)):
                yield becomes("name", node, typed)
        called = node.type == grammar.member and parent.type == grammar.call and "attribute" in grammar.slips
        if called and (member := node.named_children[-1]) and (typed := slips.misremembered(text_of(member), rng)):
            yield becomes("attribute", member, typed)

    def _can_go(self, node: Node) -> bool:
        """A call, an update or a guard."""
        if node.type in self._grammar.conditionals:
            return not node.child_by_field_name("alternative") and height(node) <= 2
        return node.type == self._grammar.statement and node.named_children[0].type in self._grammar.effects

    def _is_read(self, node: Node, parent: Node) -> bool:
        grammar = self._grammar
        passed = parent.parent is not None and parent.parent.child_by_field_name("arguments") == parent
        return passed or parent.type in (grammar.call, grammar.member, *grammar.operations)


def _edited(source: str, start: int, end: int, new: str) -> str:
    data = source.encode()
    return (data[:start] + new.encode() + data[end:]).decode()


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
