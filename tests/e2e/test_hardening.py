"""What configure's default flags leave in the program."""
import platform
import re

import pytest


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
