#!/bin/sh
# Install Icarus Verilog if it is missing: by apt, Homebrew or conda-forge, whichever works first.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/icarus"
PATH="$PATH:$prefix/bin"

have() { command -v "$1" >/dev/null 2>&1; }
installed() { have iverilog && have vvp; }

by_apt() {
    have apt-get || return 1
    if [ "$(id -u)" -eq 0 ]; then
        as_root=""
    elif have sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; then
        as_root="sudo"
    else
        echo "Not using apt-get: it needs root."
        return 1
    fi
    echo "Installing Icarus Verilog, and bubblewrap to isolate it:" \
        "${as_root:+sudo }apt-get install iverilog bubblewrap"
    # A broken third-party source fails the update, though the package may still install.
    $as_root apt-get update -qq || true
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends iverilog bubblewrap
}

by_homebrew() {
    have brew || return 1
    echo "Installing Icarus Verilog: brew install icarus-verilog"
    brew install icarus-verilog
}

by_conda_forge() {
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        echo "Installing Icarus Verilog from conda-forge into $prefix, with $conda"
        "$conda" create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "iverilog>=11" && return 0
    done
    return 1
}

installed && exit 0

for installer in by_apt by_homebrew by_conda_forge; do
    if "$installer" && installed; then
        echo "Installed $(vvp -V 2>&1 | head -n 1)"
        exit 0
    fi
done

cat >&2 <<'MESSAGE'
Icarus Verilog could not be installed, so the verilog app will be unavailable. Run one of:
  sudo apt-get install iverilog
  brew install icarus-verilog
  conda install -c conda-forge iverilog
MESSAGE
exit 1
