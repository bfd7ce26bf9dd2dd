# shellcheck shell=bash
# Sourced by `run` and `lint`: installs the pinned packages that they use, and puts them on PATH.
# Each set of pins gets a folder of its own in the cache, which every checkout shares.

suite=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ringroad-interop

for program in python3 java javac mvn go node npm flock openssl keytool; do
    if ! command -v "$program" >/dev/null; then
        echo "tests/interop needs $program on PATH; docs/compatibility.md lists what it needs" >&2
        exit 1
    fi
done

install_debian() {
    local package missing=() as_root=()
    for package in "$@"; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq "${missing[@]}" >/dev/null
}

pinned_folder() {
    echo "$cache/$1-$(sha256sum <"$2" | cut -c1-12)"
}

# install_once FOLDER FUNCTION: has FUNCTION fill FOLDER, unless an earlier run finished that.
install_once() (
    exec 9>"$1.lock"
    flock 9
    if [[ ! -e $1/complete ]]; then
        rm -rf "$1"
        "$2" "$1"
        touch "$1/complete"
    fi
)

install_python() {
    python3 -m venv "$1"
    "$1/bin/pip" install -q --disable-pip-version-check --no-deps -r "$suite/requirements.txt"
}

install_node() {
    mkdir "$1"
    cp "$suite"/clients/node/package{,-lock}.json "$1"
    npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null
}

# Unpacked and not installed, since installing the package would start it as a system service.
install_prometheus() (
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    mkdir "$1"
    cd "$1" || exit
    if ! apt-get download -qq prometheus 2>/dev/null; then
        "${as_root[@]}" apt-get update -qq
        apt-get download -qq prometheus
    fi
    dpkg-deb --extract prometheus_*.deb .
    rm prometheus_*.deb
)

# install_all DEBIAN_PACKAGE...
install_all() {
    local python node job jobs=()
    python=$(pinned_folder python "$suite/requirements.txt")
    node=$(pinned_folder node "$suite/clients/node/package-lock.json")
    mkdir -p "$cache"
    install_debian "$@"
    install_once "$python" install_python &
    jobs+=($!)
    install_once "$node" install_node &
    jobs+=($!)
    python3 "$suite/brokers.py" classpath >/dev/null &
    jobs+=($!)
    go -C "$suite/clients/go" build -o /dev/null . &
    jobs+=($!)
    for job in "${jobs[@]}"; do
        wait "$job"
    done
    export PATH=$python/bin:$node/node_modules/.bin:$PATH NODE_PATH=$node/node_modules
}
