"""What the operator sets, read when it is used."""

import shutil

from taskapps import Unavailable


def check_installation() -> None:
    if not (shutil.which("iverilog") and shutil.which("vvp")):
        raise Unavailable("Icarus Verilog is not installed. Run: scripts/install-icarus.sh")
