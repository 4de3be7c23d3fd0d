"""The text and XML forms of `nvidia-smi -q`, parsed into one kind of tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
MASKED = r"[0-9A-Fa-f:.]*(?:[Xx*]{2}|[<\[])[^\n]{0,40}"  # an address that its owner has blanked out
_TEXT_HEADER = re.compile(rf"^[ \t]*GPU +({ADDRESS}|{MASKED})[ \t]*$", re.MULTILINE)
_ELISION = re.compile(r"[(\[<]?(?:(?:\.\.\.|…)[^:]*|--|snip|truncated|omitted)[)\]>]?", re.IGNORECASE)
# What people paste by itself, with no GPU's heading above it.
_QUOTED_SECTIONS = (
    *("product name", "gpu reset status", "gpu recovery action", "clocks event reasons", "ecc mode"),
    *("ecc errors", "retired pages", "remapped rows", "temperature", "fabric"),
)
# These go to the error stream, and so may land in the middle of a block.
_COMPLAINT = re.compile(r"\s*(?:Unable to de|WARNING: infoROM)")
_XML_START = re.compile(r"<nvidia_smi_log[\s>]")
_XML_END = re.compile(r"</nvidia_smi_log\s*>")


class CaptureError(Exception):
    """What is wrong with a capture, as the end of a sentence that starts with the file's name."""


@dataclass(eq=False, repr=False)
class Node:
    name: str  # lower case, with spaces between its words
    value: str
    line: int
    children: list["Node"] = field(default_factory=list)
    is_excerpt: bool = False  # of a GPU: lines of it were left out

    def every(self, *names: str) -> list["Node"]:
        return [child for child in self.children if child.name in names]

    def walk(self) -> Iterator["Node"]:
        """It and all that is under it."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children

    def find(self, path: str) -> "Node | None":
        """`a/b|c` is the child b, or else c, of a. A section that says only N/A stands for all in it."""
        node = self
        for step in path.split("/"):
            if node is not self and node.value and not node.children:
                break
            found = [child for name in step.split("|") for child in node.every(name)]
            if not found:
                return None
            node = found[0]
        return node


def _name(written: str) -> str:
    """Drivers before 535 say "throttle" where later ones say "event"."""
    words = " ".join(written.lower().replace("_", " ").split())
    return words.replace("throttle reason", "event reason").removesuffix(" specification")


def parse(text: str) -> list[Node]:
    """One node for each GPU block, with its PCI address as its value."""
    if _XML_START.search(text):
        return _parse_xml(text)
    return _parse_text(text) if _TEXT_HEADER.search(text) else _parse_sections(text)


def _parse_sections(text: str) -> list[Node]:
    """A section that comes again is the next GPU's. Their values are empty, for lack of an address."""
    top = Node("", "", 0)
    open_nodes = [(-1, top)]
    for number, line in enumerate(text.expandtabs().split("\n"), 1):
        if line.strip() and not _ELISION.fullmatch(line.strip()):
            _attach(open_nodes, line, number)
    gpus: list[Node] = []
    for node in (each for child in top.children for each in (child, *child.children)):
        if node.name in _QUOTED_SECTIONS and (node.children or node.value):
            if not gpus or gpus[-1].every(node.name):
                gpus.append(Node("gpu", "", node.line, is_excerpt=True))
            gpus[-1].children.append(node)
    return gpus


def _attach(open_nodes: list[tuple[int, Node]], line: str, number: int) -> None:
    indent = len(line) - len(line.lstrip())
    while indent <= open_nodes[-1][0]:
        open_nodes.pop()
    name, _, value = line.partition(":")
    node = Node(_name(name), value.strip(), number)
    open_nodes[-1][1].children.append(node)
    open_nodes.append((indent, node))


def _parse_text(text: str) -> list[Node]:
    gpus: list[Node] = []
    open_nodes: list[tuple[int, Node]] = []
    interruption = None
    for number, line in enumerate(text.expandtabs().split("\n"), 1):
        if not line.strip():
            continue
        indent = len(line) - len(line.lstrip())
        if header := _TEXT_HEADER.match(line):
            gpus.append(Node("gpu", header[1], number))
            open_nodes, interruption = [(indent, gpus[-1])], None
        elif open_nodes and _ELISION.fullmatch(line.strip()):
            gpus[-1].is_excerpt = True
        elif open_nodes and indent > open_nodes[0][0]:
            _attach(open_nodes, line, number)
        elif _COMPLAINT.match(line):
            continue
        elif interruption and indent > interruption[0]:
            raise CaptureError(
                f"has a GPU's block broken by line {interruption[1]}. Remove or rejoin that line"
            )
        else:
            interruption = (open_nodes[0][0], number) if open_nodes else None
            open_nodes = []
    return gpus


def _parse_xml(text: str) -> list[Node]:
    gpus = []
    position, lines_before = 0, 0
    while start := _XML_START.search(text, position):
        end = _XML_END.search(text, start.start())
        if not end:
            raise CaptureError("is cut short: </nvidia_smi_log> is missing")
        lines_before += text.count("\n", position, start.start())
        # The prolog is left out, so no entity can be declared or fetched.
        document = text[start.start() : end.end()]
        gpus += _parse_document(document, lines_before).every("gpu")
        position, lines_before = end.end(), lines_before + document.count("\n")
    return gpus


def _parse_document(document: str, lines_before: int) -> Node:
    parser = expat.ParserCreate()
    top = Node("", "", 0)
    open_nodes: list[tuple[Node, list[str]]] = [(top, [])]

    def start(tag: str, attributes: dict[str, str]) -> None:
        node = Node(_name(tag), attributes.get("id", ""), lines_before + parser.CurrentLineNumber)
        open_nodes[-1][0].children.append(node)
        open_nodes.append((node, []))

    def end(_: str) -> None:
        node, pieces = open_nodes.pop()
        node.value = node.value or " ".join("".join(pieces).split())

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda piece: open_nodes[-1][1].append(piece)
    try:
        parser.Parse(document.encode(errors="replace"), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise CaptureError(f"is not valid XML at line {lines_before + error.lineno}: {cause}") from None
    return top.children[0]
