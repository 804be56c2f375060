"""What configure demands, and what its default flags leave in the program."""
import pathlib
import platform
import re

import pytest

pytestmark = pytest.mark.unsanitized

SOURCE = pathlib.Path(__file__).parents[2]


@pytest.fixture(scope="module")
def elf(whole_lab):
    return whole_lab.execute(["readelf", "-W", "-ld", "--dyn-syms", whole_lab.postern]).out


def test_its_layout_is_random_and_its_tables_and_stack_are_protected(elf):
    assert re.search(r"\(FLAGS_1\) .*NOW PIE", elf) and "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK .* RW ", elf) and " RWE " not in elf and "TEXTREL" not in elf
    assert "__stack_chk_fail" in elf


def test_calls_are_fortified_unless_sanitized_or_unoptimised(lab, elf):
    strings = lab.execute(["readelf", "-p", ".debug_str", lab.postern]).out
    exempt = re.search("__[at]san_", elf) or re.search("GNU C.* -O0", strings)
    assert bool(re.search(r"__(v?snprintf|memcpy)_chk", elf)) != bool(exempt)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 instructions")
def test_its_functions_have_landing_pads(lab):
    assert "endbr64" in lab.execute(["objdump", "--disassemble=main", lab.postern]).out


def test_configure_demands_the_versions_that_the_manual_gives():
    table = (SOURCE / "docs/install.md").read_text().partition("| library | oldest |")[2]
    oldest = dict(re.findall(r"^\| [^|]*`([\w.-]+)`[^|]*\| ([\d.]+) \|", table, re.M))
    assert {*oldest.items(), ("libcrypto", oldest["libssl"])} == set(
        re.findall(r"([\w.-]+) >= ([\d.]+)", (SOURCE / "configure.ac").read_text()))


@pytest.mark.parametrize("version, complaint", [
    ("1.18.0", r"libcares.*1\.18\.0"), ("1.22.1", r"c-ares 1\.21 and 1\.22")])
@pytest.mark.slow
def test_configure_names_a_library_that_will_not_do(lab, version, complaint):
    lab.write("libcares.pc", f"Name: c-ares\nDescription: old\nVersion: {version}\n")
    result = lab.execute([SOURCE / "configure"], root=True, env={"PKG_CONFIG_PATH": str(lab.home)})
    assert result.status == 1 and re.search(complaint, result.err)
