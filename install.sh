#!/bin/sh
# The set-up behind `make run` and `make test`: `system` sees to OpenGL, and `environment` makes .venv.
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

# The simulator draws through EGL, with Mesa's driver or NVIDIA's. OpenCV links to libGL and GLib.
has_opengl() {
    has_library 'libEGL\.so' && has_library 'libEGL_' && has_library 'libGL\.so' && has_library 'libglib-2\.0\.so'
}

system() {
    if has_opengl; then
        return
    elif command -v apt-get >/dev/null; then
        install='apt-get update && apt-get install -y --no-install-recommends libegl1 libgl1 libgl1-mesa-dri libglib2.0-0'
    elif command -v dnf >/dev/null; then
        install='dnf install -y mesa-libEGL mesa-libGL mesa-dri-drivers glib2'
    elif command -v pacman >/dev/null; then
        install='pacman -S --needed --noconfirm mesa libglvnd glib2'
    else
        stop "the simulator needs OpenGL. Install Mesa (libEGL and libGL) and GLib, then run make again."
    fi
    if [ "$(id -u)" -eq 0 ]; then
        sh -c "$install"
    elif sudo -n true 2>/dev/null; then
        sudo sh -c "$install"
    else
        stop "the simulator needs OpenGL, and only root may install it. Run this, then make again:" "sudo sh -c '$install'"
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
