# Sourced by the scripts that need a toolchain from conda-forge.

tools=${CUWHY_TOOLS:-$PWD/target/tools}
conda_rust=1.95

# fetch_tools NAME PACKAGE...: installs them in $tools/NAME, unless they are there already.
fetch_tools() {
    local folder=$tools/$1
    shift
    [ "$(cat "$folder/packages" 2>/dev/null)" != "$*" ] || return 0
    command -v micromamba >/dev/null || { echo "$0 needs micromamba" >&2 && exit 2; }
    micromamba create -q -y -p "$folder" -c conda-forge "$@"
    echo "$*" >"$folder/packages"
}
