"""The search words its messages for the command line. A rule and a Python call have keys instead."""

import re

_KEYS_FOR_OPTIONS = {
    r"Leave out --no-shared": "Leave out use_shared = false",
    r"--keep-occupancy": "keep_occupancy",
    r"--allow-spills": "allow_spills = true",
    r"--dynamic-smem( BYTES)?": "dynamic_smem",
    r"--threads (\d+) --blocks (\d+)": r"threads = \1, blocks = \2",
    r"--(registers|threads|blocks) (\d+)": r"\1 = \2",
    r"--(registers|threads|blocks)( [NTB]\b)?": r"\1",
}


def in_keys(message: str) -> str:
    for option, key in _KEYS_FOR_OPTIONS.items():
        message = re.sub(option, key, message)
    return message
