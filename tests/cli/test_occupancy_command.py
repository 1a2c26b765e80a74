import json
import subprocess
import sys

import pytest

import regfit
from regfit.hardware import ARCHITECTURES, lowest_useful_cap, occupancy, staircase


def document(cli, *arguments):
    result = cli("occupancy", *arguments, "--json")
    return result.returncode, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("arguments", "registers", "blocks"),
    [
        ("--arch sm_90 --threads 672 --blocks 2", 40, 2),
        ("--arch sm_90 --threads 672 --registers 48", 48, 1),
        ("--arch sm_21 --threads 672 --blocks 2", 24, 2),
        ("--arch sm_80 --threads 1024 --registers 72", 72, 0),
        ("--arch sm_80 --threads 256 --registers 32 --smem 48000", 32, 3),
        ("--arch sm_86 --threads 128 --blocks 8 --dynamic-smem 40000", 64, 2),
    ],
)
def test_both_directions(cli, arguments, registers, blocks):
    status, answer = document(cli, *arguments.split())
    assert (status, answer["schema"], answer["registers"], answer["blocks_per_sm"]) == (
        0,
        1,
        registers,
        blocks,
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--threads 128 --blocks 2", "required: --arch"),
        ("--arch sm_90 --threads many --blocks 2", "'many'"),
        ("--arch sm_90 --threads 128", "either --registers or --blocks"),
        ("--arch sm_90 --threads 128 --registers 32 --blocks 2", "either --registers or --blocks"),
        ("--arch sm_91 --threads 128 --blocks 2", "unknown architecture"),
        ("--arch sm_20 --threads 128 --registers 64", "from 1 to 63"),
        ("--arch sm_90 --threads 0 --registers 64", "at least 1"),
        ("--arch sm_90 --threads 2048 --registers 32", "at most 1024"),
        ("--arch sm_86 --threads 256 --blocks 8", "allows 6 at most"),
        ("--arch sm_90 --threads 128 --registers 32 --smem 60000", "dynamic"),
    ],
)
def test_bad_input_names_its_cause(cli, arguments, cause):
    status, answer = document(cli, *arguments.split())
    assert status == 2
    assert cause in answer["error"]


def test_the_text_has_the_working_and_marks_the_step(cli):
    text = " ".join(cli("occupancy", "--arch", "sm_90", "--threads", 672, "--blocks", 2).stdout.split())
    assert "at most 40 registers" in text
    assert "1,280 / 32 = 40" in text
    assert "> 33–40 2 42 66%" in text


@pytest.mark.parametrize("arch", ARCHITECTURES, ids=str)
def test_the_working_and_the_staircase_agree_with_the_model(arch):
    for threads in (32, 96, 672, 1024):
        for step in staircase(arch, threads):
            for registers in (step.fewest_registers, step.most_registers):
                assert occupancy(arch, threads, registers).blocks_per_sm == step.blocks_per_sm
            if step.blocks_per_sm:
                answer = regfit.occupancy(arch.name, threads, blocks=step.blocks_per_sm)
                last = [line for line in answer.working if not line.topic.startswith("not")][-1]
                assert f"= {answer.registers} registers" in last.text or last.text.startswith(
                    f"{answer.registers}:"
                )
    assert staircase(arch, 256)[0].most_registers == lowest_useful_cap(arch)


def test_it_loads_nothing_slow():
    arguments = ["occupancy", "--arch", "sm_90", "--threads", "128", "--blocks", "4"]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "regfit", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "at most 128 registers" in result.stdout
    assert "regfit.hardware" in imported
    assert not imported & {"typer", "rich", "regfit.toolchain", "regfit.ptx"}
