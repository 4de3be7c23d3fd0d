"""Captures as people save, trim and damage them. The samples here are made up."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.errors import UsageError
from gpuhealth.core.text import printable
from gpuhealth.devices.model import ErrorCounts, Process, Temperature
from gpuhealth.simulator import nvidia
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.nvidia import capture, smi_tree, smi_values
from tests.devices.nvidia.rig import absent, presences

UUID = "GPU-12345678-0000-0000-0000-000000000000"
HEAD = "==============NVSMI LOG==============\n\nDriver Version : 470.82.01\nAttached GPUs : 1\n"
TEXT = f"""{HEAD}GPU 00000000:3B:00.0
    Product Name : Tesla V100
    GPU UUID : {UUID}
    PCI
        Device Id : 0x1DB510DE
    Clocks Throttle Reasons
        HW Slowdown : Active
            HW Thermal Slowdown : Active
    ECC Errors
        Volatile
            Single Bit
                Device Memory : 5
                Total : 6
            Double Bit
                Device Memory : 1
                Total : 1
    Retired Pages
        Single Bit ECC : 2
        Double Bit ECC : 1
        Pending Page Blacklist : Yes
    Temperature
        GPU Current Temp : 88 C
        GPU Max Operating Temp : 83 C
    Power Readings
        Power Draw : 57.25 W
    Processes
        GPU instance ID : N/A
        Compute instance ID : N/A
        Process ID : 77
            Type : C
            Name : /opt/train
            Used GPU Memory : 3 MiB
"""
XML = f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v11.dtd">
<nvidia_smi_log>
  <driver_version>470.82.01</driver_version>
  <gpu id="00000000:3B:00.0">
    <product_name>Tesla V100</product_name>
    <uuid>{UUID}</uuid>
    <pci><pci_device_id>1DB510DE</pci_device_id></pci>
    <clocks_throttle_reasons>
      <clocks_throttle_reason_hw_slowdown>Active</clocks_throttle_reason_hw_slowdown>
      <clocks_throttle_reason_hw_thermal_slowdown>Active</clocks_throttle_reason_hw_thermal_slowdown>
    </clocks_throttle_reasons>
    <ecc_errors><volatile>
      <single_bit><device_memory>5</device_memory><total>6</total></single_bit>
      <double_bit><device_memory>1</device_memory><total>1</total></double_bit>
    </volatile></ecc_errors>
    <retired_pages>
      <multiple_single_bit_retirement><retired_count>2</retired_count></multiple_single_bit_retirement>
      <double_bit_retirement><retired_count>1</retired_count></double_bit_retirement>
      <pending_blacklist>Yes</pending_blacklist>
    </retired_pages>
    <temperature>
      <gpu_temp>88 C</gpu_temp><gpu_temp_max_gpu_threshold>83 C</gpu_temp_max_gpu_threshold>
    </temperature>
    <power_readings><power_draw>57.25 W</power_draw></power_readings>
    <processes><process_info>
      <pid>77</pid><type>C</type><process_name>/opt/train</process_name><used_memory>3 MiB</used_memory>
    </process_info></processes>
  </gpu>
</nvidia_smi_log>
"""
LINKS = f"GPU 0: NVIDIA H200 (UUID: {UUID})\n\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n"
TEMPERATURE_ONLY = f"{HEAD}GPU 00000000:3B:00.0\n    Temperature\n        GPU Current Temp : 40 C\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "smi.txt"

    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="replace"))
        return path

    return save


def cards(path):
    return nvidia.from_capture(path, Shape()).cards


def test_an_older_gpu(rig, saved):
    rig.capture(saved(TEXT))
    gpu = rig.first_gpu()
    assert (gpu.pci, gpu.uuid, gpu.architecture, gpu.power_watts) == ("0000:3b:00.0", UUID, "sm_70", 57.25)
    assert (gpu.ecc, gpu.ecc_by_block) == (ErrorCounts(6, 1), {"dram": ErrorCounts(5, 1)})
    assert (gpu.retired_pages, gpu.repair_pending, gpu.throttled_by) == (3, True, {"hardware-thermal"})
    assert (gpu.temperatures["core"], gpu.processes) == (
        Temperature(88, 83),
        (Process(77, "train", 3 * 2**20),),
    )


@pytest.mark.parametrize("content", [TEXT, XML], ids=["text", "xml"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: f"\x1b[01;32mroot@gpu017\x1b[00m:~# nvidia-smi -q\n{text}root@gpu017:~# exit\n",
        lambda text: f"```\n{textwrap.indent(text, '  ')}```\n",
        lambda text: text.replace("    ", "\t").replace("\n", " \n\n"),
        lambda text: text.replace(" " * 8, "\t"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text + text.replace("88 C", "30 C"),
    ],
    ids=["plain", "bom", "powershell", "utf-16", "prompt", "pasted", "tabs", "tabs8", "web-page", "repeated"],
)
def test_every_form_gives_the_same_node(saved, content, change):
    expected = cards(saved(TEXT))
    assert cards(saved(change(content))) == expected


def test_sections_queried_one_by_one(rig, saved):
    power = f"{HEAD}GPU 00000000:3B:00.0\n    GPU Power Readings\n        Power Draw : 70.00 W\n"
    rig.capture(saved(TEMPERATURE_ONLY + power))
    gpu = rig.first_gpu()
    assert (gpu.presence, gpu.temperatures, gpu.power_watts) == ("ok", {"core": Temperature(40)}, 70)
    assert {"name", "ecc", "processes", "repair_pending", "architecture"} <= absent(gpu, "unsupported")


def test_errors_are_replayed_as_errors(rig, saved):
    text = TEXT.replace("57.25 W", "[Unknown Error]").replace("88 C", "GPU requires reset")
    text += "Unable to determine the device handle for GPU1: 0000:5E:00.0: Unknown Error\n"
    rig.capture(saved(text + "WARNING: infoROM is corrupted at gpu 0000:3B:00.0\n"))
    snapshot = rig.sample()
    assert presences(snapshot) == ["ok", "lost"]
    assert absent(snapshot.gpus[0], "failed") == {"power_watts", "temperatures", "thermal_margin"}
    assert (snapshot.gpus[0].recovery_action, snapshot.gpus[0].inforom_valid) == ("reset", False)


@pytest.mark.parametrize(
    ("line", "address", "presence"),
    [
        ("device handle for GPU 0000:BA:00.0: Unknown Error", "0000:ba:00.0", "lost"),
        ("device handle for GPU0000:25:00.0: Unknown Error", "0000:25:00.0", "lost"),
        ("device handle for GPU4: 0000:1A:00.0: Unknown Error", "0000:1a:00.0", "lost"),
        ("device handle for gpu 00000000:81:00.0: GPU is lost.  Reboot the system", "0000:81:00.0", "lost"),
        ("device handle for GPU 0000:01:00.0: Not Found", "0000:01:00.0", "lost"),
        ("device handle for GPU: Unknown Error", "ff01:10:00.0", "lost"),
        ("PCI bus id for the target device: GPU is lost", "ff01:10:00.0", "lost"),
        ("device handle for GPU 0000:01:00.0: Insufficient Permissions", "0000:01:00.0", "hidden"),
    ],
)
def test_a_gpu_with_no_handle_alone_or_within_a_report(saved, line, address, presence):
    line = f"Unable to determine the {line}\n"
    assert [(card.pci, card.presence) for card in cards(saved(line * 2))] == [(address, presence)]
    mixed = cards(saved(TEXT.replace("    Temperature\n", f"{line}    Temperature\n")))
    assert {card.pci: card.presence for card in mixed} == {"0000:3b:00.0": "ok", address: presence}
    assert cards(saved(TEXT))[0] in mixed


def test_gpus_that_a_query_leaves_out_are_out_of_scope_and_not_missing(rig, saved):
    rig.capture(saved(TEXT.replace("Attached GPUs : 1", "Attached GPUs : 3")))
    assert presences(rig.sample()) == ["ok", "out-of-scope", "out-of-scope"]


@pytest.mark.parametrize(
    "excerpt",
    [
        TEXT.partition("    Temperature")[0],
        TEXT.partition(" : 88 C")[0].removesuffix("GPU Current Temp"),
        TEXT.partition("    Temperature")[0] + "...\n    Processes : None\n",
    ],
    ids=["cut", "cut-in-a-section", "elided"],
)
def test_what_an_excerpt_leaves_out_is_not_taken_for_unsupported(rig, saved, excerpt):
    rig.capture(saved(excerpt))
    gpu = rig.first_gpu()
    assert (gpu.temperatures.kind, gpu.repair_pending) == ("failed", True)
    assert "cut short" in gpu.temperatures.reason


def test_blanked_out_addresses_and_ids(saved):
    masked = TEXT.replace("3B:00.0", "XX:00.0").replace("0x1DB510DE", "[REDACTED]")
    first, second = cards(saved(masked.replace("Tesla V100", "NVIDIA A100-SXM4-40GB") * 2))
    assert first.pci != second.pci and first.device_id == 0x20B0


def test_inactive_links_on_a_baseboard(rig, saved):
    rig.capture(saved("".join(LINKS.replace("GPU-1", f"GPU-{index}") for index in range(4))))
    assert [[link.up for link in gpu.links] for gpu in rig.sample().gpus] == [[True, False]] * 4


def test_masked_uuids_are_made_distinct(saved):
    first, second = cards(saved(TEXT + TEXT.replace("3B:00.0", "5E:00.0")))
    assert first.uuid == UUID != second.uuid


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no GPU"),
        (bytes(range(256)), "holds no GPU"),
        ("No devices were found", "holds no GPU"),
        (XML[:900], "cut short"),
        (TEXT.replace("    ", ""), "with its indentation"),
        (re.sub(" +", " ", TEXT), "with its indentation"),
        (TEXT.replace("    Temperature", "--More--\n    Temperature"), "broken by line 25"),
        (TEXT.replace("57.25 W", "57,25 W"), "'57,25 W' for 'power draw' at line 29"),
        (XML.replace("88 C", "190 F"), "'190 F' for 'gpu temp' at line 23"),
        (TEXT.replace(": Yes", ": Ja"), "one of: yes"),
        (XML.replace("</uuid>", ""), "not valid XML at line 29"),
        (XML.replace(' id="00000000:3B:00.0"', ""), "no PCI address at line 5"),
        (XML.replace('.dtd">', '.dtd" [<!ENTITY a "b">]>').replace("Tesla", "&a;"), "undefined entity"),
        (TEXT + TEXT.replace("GPU-1", "GPU-2"), "more than one node"),
        ("".join(TEXT.replace("3B:", f"{bus:02X}:") for bus in range(65)), "more than 64 GPUs"),
        (LINKS.replace("26.562", "26,562"), "line 2"),
    ],
    ids=lambda value: value if len(value) < 45 else "file",
)
def test_an_unusable_file_names_the_cause(saved, content, cause):
    with pytest.raises(UsageError, match=cause):
        cards(saved(content))


@pytest.mark.parametrize("shape", [Shape(gpus=2), Shape(partitions=2), Shape(units=0)])
def test_a_capture_keeps_its_own_shape(saved, shape):
    with pytest.raises(UsageError):
        nvidia.from_capture(saved(TEXT), shape)


def test_a_file_that_is_too_large(saved, monkeypatch):
    monkeypatch.setattr(capture, "LIMIT_BYTES", 100)
    with pytest.raises(UsageError, match="larger than the limit"):
        cards(saved(TEXT))


@given(st.sampled_from([TEXT, XML, LINKS]), st.floats(0, 1), st.integers(0, 60), st.text(max_size=6))
def test_damage_gives_a_node_or_one_message(saved, content, place, length, insertion):
    start = int(place * len(content))
    try:
        found = cards(saved(content[:start] + insertion + content[start + length :]))
    except UsageError as error:
        assert printable(str(error)) == str(error)
    else:
        assert len(found) == 1


_WORDS = st.text("abcxyz", min_size=1, max_size=5)
_TREES = st.recursive(
    _WORDS, lambda inner: st.dictionaries(_WORDS, inner, min_size=1, max_size=3), max_leaves=12
)


def as_text(tree, indent):
    return "".join(
        f"{indent}{name} : {item}\n"
        if isinstance(item, str)
        else f"{indent}{name}\n{as_text(item, indent + '  ')}"
        for name, item in tree.items()
    )


def as_xml(tree):
    return (
        tree if isinstance(tree, str) else "".join(f"<{k}>{as_xml(item)}</{k}>" for k, item in tree.items())
    )


def as_dict(node):
    return {child.name: as_dict(child) for child in node.children} or node.value


@given(st.dictionaries(_WORDS, _TREES, min_size=1, max_size=4))
def test_both_parsers_give_back_the_tree_that_was_written(tree):
    text = f"GPU 0000:3B:00.0\n{as_text(tree, '    ')}"
    xml = f'<nvidia_smi_log><gpu id="0000:3B:00.0">{as_xml(tree)}</gpu></nvidia_smi_log>'
    assert [as_dict(gpu) for form in (text, xml) for gpu in smi_tree.parse(form)] == [tree, tree]


@given(st.integers(0, 10**7))
def test_watts_become_milliwatts_exactly(hundredths):
    node = smi_tree.Node("power", f"{hundredths // 100}.{hundredths % 100:02d} W", 1)
    assert smi_values.quantity(node, "W") == hundredths * 10
