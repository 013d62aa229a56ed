#!/bin/sh
# The set-up behind `make run` and `make test`: `system` sees to two libraries, and `environment` makes .venv.
set -eu
cd "$(dirname "$0")"
checkout=$PWD

stop() {
    printf 'error: %s\n' "$1" >&2
    [ $# -eq 1 ] || printf '       %s\n' "$2" >&2
    exit 1
}

has_library() {
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -q "$1"
}

# OpenCV links to libGL and GLib.
system() {
    if has_library 'libGL\.so' && has_library 'libglib-2\.0\.so'; then
        return
    elif command -v apt-get >/dev/null; then
        install='apt-get update && apt-get install -y --no-install-recommends libgl1 libglib2.0-0'
    elif command -v dnf >/dev/null; then
        install='dnf install -y mesa-libGL glib2'
    elif command -v pacman >/dev/null; then
        install='pacman -S --needed --noconfirm mesa libglvnd glib2'
    else
        stop "OpenCV needs libGL and GLib. Install them, then run make again."
    fi
    if [ "$(id -u)" -eq 0 ]; then
        sh -c "$install"
    elif sudo -n true 2>/dev/null; then
        sudo sh -c "$install"
    else
        stop "OpenCV needs libGL and GLib, and only root may install them. Run this, then make again:" "sudo sh -c '$install'"
    fi
}

# uv installs three times as fast as pip, and finds or downloads the Python that .python-version names.
get_uv() {
    pin=$(grep '^uv==' constraints.txt)
    python=${PYTHON:-python3}
    uv=$checkout/build/uv/bin/uv
    rm -rf build/uv
    # Outside the checkout, where pyenv would insist on having .python-version's Python already.
    if (cd / && "$python" -m venv "$checkout/build/uv") >/dev/null 2>&1; then
        build/uv/bin/pip install --quiet "$pin"
    else
        rm -rf build/uv
        (cd / && "$python" -m pip install --quiet --target "$checkout/build/uv" "$pin") ||
            stop "$python could not install uv. On Debian or Ubuntu, run this, then make again:" "sudo apt-get install python3-venv"
    fi
}

environment() {
    echo "Installing into .venv, which takes a minute or two the first time"
    get_uv
    version=$(cat .python-version)
    if ! .venv/bin/python --version 2>/dev/null | grep -qF "Python $version."; then
        "$uv" venv --quiet --clear --python "$version" .venv ||
            stop "Python $version is not installed, and uv could not download it. Install it, then run make again."
    fi
    # With pip, so that `pip install` in the activated environment lands in it.
    "$uv" pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --group dev --editable . pip
}

case ${1:-} in
    system | environment) "$1" ;;
    *) stop "run this through make, or with one of: system, environment." ;;
esac
