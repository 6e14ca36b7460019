"""The command line that makes a stored result again."""

import shlex
from typing import Any


def command_line(command: str, arguments: dict[str, Any]) -> str:
    """From ``Step.arguments``."""
    words = ["cachetool", *command.split()]
    for name, given in arguments.items():
        flag = name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif value != "":
                words += [f"--{flag}", str(value)] if name else [str(value)]
    return shlex.join(words)
