"""A node replayed from the saved output of nvidia-smi."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import pynvml

from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import counted, read_text
from gpuhealth.devices.host import pci
from gpuhealth.devices.nvidia.nvml import NO_ACCESS
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.nvidia import models, smi_links, smi_tree
from gpuhealth.simulator.nvidia.backend import NvidiaBackend
from gpuhealth.simulator.nvidia.card import Card, made_up_address, made_up_uuid
from gpuhealth.simulator.nvidia.smi_card import blank_card, card_of, device_id_named, mark_what_is_cut
from gpuhealth.simulator.nvidia.smi_tree import ADDRESS, MASKED, CaptureError, Node
from gpuhealth.simulator.nvidia.smi_values import refusal
from gpuhealth.simulator.nvidia.table import NOT_CAPTURED, NOT_SUPPORTED, Refusal, key

LIMIT_BYTES = 16 * 2**20
_MOST_GPUS = 64  # the stand-in's handle table
_DRIVER = re.compile(r"(?:Driver Version *: *|<driver_version>\s*)([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})")
# Before the error: "GPU 0000:3B:00.0: ", "GPU0000:3B:00.0: ", "GPU3: 0000:3B:00.0: " or "GPU: ".
_NO_HANDLE = re.compile(
    rf"Unable to (?:determine|detect) the (?:device handle for GPU|PCI bus id for the target device)"
    rf" ?(?:[0-9]{{1,2}}: +)?({ADDRESS})?([^\n]*)",
    re.IGNORECASE,
)
_ATTACHED = re.compile(r"(?:Attached GPUs *: *|<attached_gpus>\s*)([0-9]{1,2})\b")
_NO_DRIVER = re.compile(r"couldn.t communicate with the NVIDIA driver|initialize NVML: Driver Not Loaded")
_NO_NVML = re.compile(r"Failed to initialize NVML: (.*)")
_CORRUPT_INFOROM = re.compile(rf"infoROM is corrupted at gpu ({ADDRESS})")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def from_capture(path: Path, shape: Shape) -> NvidiaBackend:
    if shape.partitions != 1 or shape.metrics_version:
        raise UsageError("A capture brings its own partitions and has no metrics table version.")
    shape.check_units()
    text = _TERMINAL_CODES.sub("", read_text(path, LIMIT_BYTES))
    version = found[1] if (found := _DRIVER.search(text)) else models.DRIVER
    try:
        cards = _cards(text, version, shape.units)
    except CaptureError as error:
        raise UsageError(f"{path} {error}.") from None
    backend = NvidiaBackend(cards, version) if cards else _without_nvml(text, version, shape.units)
    if backend is None:
        raise UsageError(f"{path} holds no GPU. Save the output of 'nvidia-smi -q' or 'nvidia-smi -q -x'.")
    if shape.gpus not in (None, len(backend.gpus)):
        raise UsageError(f"{path} holds {counted(len(backend.gpus), 'GPU')}, so it cannot give {shape.gpus}.")
    backend.answers[key("ErrorString", NOT_CAPTURED.code)] = "the capture is cut short and does not hold it"
    return backend


def _without_nvml(text: str, version: str, units: int | None) -> NvidiaBackend | None:
    """The node of one unknown GPU on which nvidia-smi could only complain of the driver."""
    backend = NvidiaBackend([blank_card(made_up_address(0), 0, units)], version)
    if _NO_DRIVER.search(text):
        backend.driver = "not-loaded"
    elif said := _NO_NVML.search(text):
        mismatch = "version mismatch" in said[1]
        backend.answers["State"] = (
            Refusal(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH) if mismatch else _error(said[1])
        )
    else:
        return None
    return backend


def _error(words: str) -> Refusal:
    refused = refusal(Node("", words.strip(": ").partition(".")[0].strip(), 0))
    return refused if refused and refused != NOT_SUPPORTED else Refusal(pynvml.NVML_ERROR_UNKNOWN)


def _spare_addresses(text: str) -> Iterator[str]:
    """For the GPUs whose addresses the capture does not give. They come after those that it does."""
    taken = set(map(pci.normalise, re.findall(ADDRESS, text)))
    return (address for bus in count(1) if (address := f"{0xFF00 + bus:04x}:10:00.0") not in taken)


def _is_flattened(block: Node) -> bool:
    """Headings with nothing under them, as when runs of spaces were squeezed."""
    lines = block.children
    return not any(each.children for each in lines) and any(not each.value for each in lines[:-1])


def _cards(text: str, version: str, units: int | None) -> list[Card]:
    spare, links = _spare_addresses(text), smi_links.parse(text)
    unreached = {address or rest: (address, rest) for address, rest in _NO_HANDLE.findall(text)}
    blocks = _merge(smi_tree.parse(text), spare)
    if max(len(blocks), len(links)) + len(unreached) > _MOST_GPUS:
        raise CaptureError(f"holds more than {_MOST_GPUS} GPUs")
    cards = {address: _card(block, address, version, units) for address, block in blocks.items()}
    for index, (uuid, status) in enumerate(links.items() if not blocks else ()):
        card = blank_card(made_up_address(index), device_id_named(status.name), units)
        card.uuid, card.answers["Name"] = uuid, status.name
        cards[card.pci] = card
    siblings_id = next((card.device_id for card in cards.values()), 0)
    for address, said in unreached.values():
        address = pci.normalise(address) if address else next(spare)
        card = cards.setdefault(address, blank_card(address, siblings_id, units))
        card.presence = "hidden" if _error(said).code in NO_ACCESS else "lost"
    for address, block in blocks.items():
        if cards[address].presence == "ok" and (_is_flattened(block) or not _has_readings(cards[address])):
            raise CaptureError(
                f"has no section with readings under the GPU at line {block.line}. "
                "Save the whole output of 'nvidia-smi -q', with its indentation"
            )
    # With -i, or in an excerpt, the other GPUs are there and are not shown.
    attached = min(max(map(int, _ATTACHED.findall(text)), default=0), _MOST_GPUS) if cards else 0
    for address in islice(spare, max(0, attached - len(cards))):
        cards[address] = replace(blank_card(address, siblings_id, units), presence="hidden")
    corrupt = set(map(pci.normalise, _CORRUPT_INFOROM.findall(text)))
    seen = set()
    for address, card in cards.items():
        if address in corrupt:
            card.answers["ValidateInforom"] = Refusal(pynvml.NVML_ERROR_CORRUPTED_INFOROM)
        if card.uuid in links and not card.in_mig_mode:
            card.answers |= links[card.uuid].answers()
        if card.uuid in seen:  # all masked with one placeholder
            card.uuid = made_up_uuid("GPU", address)
        seen.add(card.uuid)
    return [cards[address] for address in sorted(cards, key=pci.bus_order)]


def _card(block: Node, address: str, version: str, units: int | None) -> Card:
    card = card_of(block, address, version, units)
    # A whole query starts with the name and ends with the processes. One made with -d has no name.
    if block.is_excerpt or (block.find("product name") and not block.find("processes")):
        mark_what_is_cut(card, block)
    return card


def _has_readings(card: Card) -> bool:
    return any(answer != NOT_SUPPORTED for answer in card.answers.values())


def _merge(blocks: list[Node], spare: Iterator[str]) -> dict[str, Node]:
    """One block for each address. Where the file holds several queries, each section comes from the first."""
    merged: dict[str, Node] = {}
    for block in blocks:
        if re.fullmatch(ADDRESS, block.value):
            address = pci.normalise(block.value)
        elif block.is_excerpt or re.fullmatch(MASKED, block.value):
            address = next(spare)
        else:
            raise CaptureError(f"has a GPU with no PCI address at line {block.line}")
        first = merged.setdefault(address, block)
        uuids = {found.value for each in (first, block) if (found := each.find("gpu uuid|uuid"))}
        if len(uuids) > 1:
            raise CaptureError(
                f"holds more than one node: line {block.line} puts a second GPU at {block.value}"
            )
        sections = {child.name for child in first.children}
        first.children += [child for child in block.children if child.name not in sections]
    return merged
