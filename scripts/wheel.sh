#!/usr/bin/env bash
# Builds into dist/ the wheels for Python 3.11 and for 3.12 and later, and an archive of the program.
# Each carries every library that it needs, and runs where glibc is 2.28 or later.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/peer-tools.sh

[[ $(uname -m) == x86_64 ]] || die "release builds are for x86-64. Elsewhere, use 'pip install .'."
release=$PWD/build/release
prefix=$release/toolchain
version=$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)

lock=requirements/conda/release.txt
if ! cmp -s $lock "$prefix/release.txt"; then
  require_micromamba
  rm -rf "$release"
  create=(micromamba create --quiet --yes --override-channels --channel conda-forge --prefix)
  "${create[@]}" "$prefix" --file $lock
  "${create[@]}" "$release/python3.12" python=3.12
  # conda-forge lacks this library, which is only headers.
  ln -s /usr/include/protozero "$prefix/include"
  cp $lock "$prefix/release.txt"
fi

export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
export CXX=$prefix/bin/x86_64-conda-linux-gnu-c++ CXXFLAGS="-isystem $prefix/include"
export LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
# An old system's libgcc_s lacks helpers that the compiler calls, such as those for float16.
helpers=CMAKE_CXX_STANDARD_LIBRARIES=-lgcc
# The CUDA handler would carry the runtime of whichever toolkit this machine has.
no_cuda=CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON

mkdir -p dist
rm -rf dist/tensorferry-* "$release/out"
mkdir "$release/out"
# A third of planning a large model is new and delete, and conda-forge's mimalloc leaves them alone.
header=$(find "$prefix/include" -name mimalloc-new-delete.h)
allocator=$release/libmimalloc_new.so
$CXX -x c++ -w -O2 -shared -fPIC -I"$(dirname "$header")" "$header" $LDFLAGS -lmimalloc -o "$allocator"
bundle=(python scripts/bundle.py --libraries "$prefix/lib" --allocator "$allocator")

# The three build folders are as deep as each other, so ccache compiles the library once.
for interpreter in "$prefix/bin/python3.11" "$release/python3.12/bin/python3.12"; do
  name=$(basename "$interpreter")
  rm -rf "$release/build-$name/package" # All of it is packed, even what an earlier build left.
  python -m pip --python "$interpreter" wheel --quiet --no-deps --wheel-dir "$release/out/$name" \
    --build-constraint requirements/test.txt --config-settings build-dir="$release/build-$name" \
    --config-settings cmake.define.$helpers --config-settings cmake.define.$no_cuda .
  "${bundle[@]}" wheel "$release/out/$name"/*.whl dist
done

cmake -S . -B "$release/program" -G Ninja --log-level=WARNING -DTENSORFERRY_TESTS=OFF -D$helpers >/dev/null
cmake --build "$release/program" --target tensorferry_cli >/dev/null
"${bundle[@]}" program "$release/program/bin/tensorferry" "dist/tensorferry-$version-linux-x86_64.tar.gz"
ls dist/tensorferry-*
