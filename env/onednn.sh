#!/usr/bin/env bash
# Installs conda-forge's oneDNN, the build that runs on its caller's threads. Linux only.
#
# usage: env/onednn.sh [FOLDER]
#   Spritz finds the default, .venv/onednn, by itself. For another folder, set SPRITZ_ONEDNN to it.
set -euo pipefail

package='onednn=3.13.4=threadpool*'
folder=$(realpath -m "${1:-$(dirname "${BASH_SOURCE[0]}")/../.venv/onednn}")

fail() {
    echo "env/onednn.sh: $1" >&2
    exit 1
}

# Python has loaded the system's libstdc++ long before oneDNN, and one older than GCC 14's lacks a single function.
# oneDNN is made to ask a small library instead, which has that function and leaves the rest to the system's.
lend_missing_function() {
    local library work
    library=$(realpath "$folder/lib/libdnnl.so.3")
    work=$(mktemp -d -p "$folder")
    objdump -p "$library" | grep -oE '(GLIBCXX|CXXABI)_[0-9.]+' | sort -u |
        sed -e 's/$/ {};/' -e '/^CXXABI_1.3.15 /s/{}/{ __cxa_call_terminate; }/' >"$work/versions"
    printf '#include <exception>\nextern "C" void __cxa_call_terminate(void*) { std::terminate(); }\n' |
        "${compiler[@]}" -shared -fPIC -x c++ - -lstdc++ "-Wl,--version-script=$work/versions" -o "$folder/lib/libcxxabi15.so"
    # By way of a copy, since the file may be a hard link into the package cache.
    "$folder/bin/patchelf" --replace-needed libstdc++.so.6 libcxxabi15.so --output "$work/patched" "$library"
    mv "$work/patched" "$library"
    rm -r "$work"
}

[[ -f $folder/spritz-onednn && $(<"$folder/spritz-onednn") == "$package" ]] && exit 0
if [[ -d $folder && ! -f $folder/spritz-onednn && -n $(ls -A "$folder") ]]; then
    fail "$folder holds other files; name an empty folder"
fi
manager=$(type -P micromamba mamba conda | head -n 1) || true
[[ -n $manager ]] || fail "micromamba, mamba or conda is needed to install from conda-forge"
read -ra compiler <<<"${CC:-cc}"
"${compiler[@]}" -fsyntax-only -x c++ /dev/null || fail "${compiler[0]} must compile C++ too; install g++"

echo "Installing oneDNN in $folder" >&2
rm -rf "$folder"
trap 'rm -rf "$folder"' EXIT
"$manager" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$package" patchelf
grep -qF CXXABI_1.3.15 "$("${compiler[@]}" -print-file-name=libstdc++.so.6)" || lend_missing_function
echo "$package" >"$folder/spritz-onednn"
trap - EXIT
