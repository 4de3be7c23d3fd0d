"""A node replayed from the saved output of nvidia-smi."""

import re
from pathlib import Path

import pynvml

from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import counted, read_text
from gpuhealth.devices.host import pci
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.nvidia import models, smi_links, smi_tree
from gpuhealth.simulator.nvidia.backend import NvidiaBackend
from gpuhealth.simulator.nvidia.card import Card, made_up_address, made_up_uuid
from gpuhealth.simulator.nvidia.smi_card import blank_card, card_of
from gpuhealth.simulator.nvidia.smi_tree import ADDRESS, CaptureError, Node
from gpuhealth.simulator.nvidia.table import NOT_SUPPORTED, Refusal

LIMIT_BYTES = 16 * 2**20
_MOST_GPUS = 64  # the stand-in's handle table
_DRIVER = re.compile(r"(?:Driver Version *: *|<driver_version>\s*)([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})")
_LOST = re.compile(rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:[0-9]+: )?({ADDRESS})")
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
    if shape.gpus not in (None, len(cards)):
        raise UsageError(f"{path} holds {counted(len(cards), 'GPU')}, so it cannot give {shape.gpus}.")
    return NvidiaBackend(cards, version)


def _cards(text: str, version: str, units: int | None) -> list[Card]:
    blocks = _merge(smi_tree.parse(text))
    lost = set(map(pci.normalise, _LOST.findall(text)))
    links = smi_links.parse(text)
    if max(len(lost.union(blocks)), len(links)) > _MOST_GPUS:
        raise CaptureError(f"holds more than {_MOST_GPUS} GPUs")
    cards = {address: card_of(block, address, version, units) for address, block in blocks.items()}
    for address, card in cards.items():
        if address not in lost and all(answer == NOT_SUPPORTED for answer in card.answers.values()):
            raise CaptureError(
                f"has no reading under GPU {address} at line {blocks[address].line}. "
                "Save the whole output of 'nvidia-smi -q', with its indentation"
            )
    if not blocks:
        for index, (uuid, status) in enumerate(links.items()):
            device_id = next(
                (each.device_id for each in models.MODELS.values() if each.name == status.name), 0
            )
            card = cards[made_up_address(index)] = blank_card(made_up_address(index), device_id, units)
            card.uuid, card.answers["Name"] = uuid, status.name
    siblings_id = next((card.device_id for card in cards.values()), 0)
    for address in lost:
        cards.setdefault(address, blank_card(address, siblings_id, units)).lost = True
    if not cards:
        raise CaptureError("holds no GPU. Save the output of 'nvidia-smi -q' or 'nvidia-smi -q -x'")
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


def _merge(blocks: list[Node]) -> dict[str, Node]:
    """One block for each address. Where the file holds several queries, each section comes from the first."""
    merged: dict[str, Node] = {}
    for block in blocks:
        if not re.fullmatch(ADDRESS, block.value):
            raise CaptureError(f"has a GPU with no PCI address at line {block.line}")
        # A whole query starts with the name and ends with the processes. One made with -d has no name.
        if block.find("product name") and not block.find("processes"):
            raise CaptureError(f"is cut short: the GPU at line {block.line} has no list of processes")
        first = merged.setdefault(pci.normalise(block.value), block)
        uuids = {found.value for each in (first, block) if (found := each.find("gpu uuid|uuid"))}
        if len(uuids) > 1:
            raise CaptureError(
                f"holds more than one node: line {block.line} puts a second GPU at {block.value}"
            )
        sections = {child.name for child in first.children}
        first.children += [child for child in block.children if child.name not in sections]
    return merged
