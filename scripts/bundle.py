"""Packs a wheel, or the program, with the libraries that it needs, for manylinux_2_28.

auditwheel would leave out libstdc++, but conda-forge's libraries need a newer one than old systems
have. Other packages in the same process bring the system's, so a wheel's copy gets new names for
its file and for all C++ symbols. That also keeps our allocator and theirs apart.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from licenses import write_licenses

PLATFORM = "manylinux_2_28_x86_64"
LIBSTDCXX = "libstdc++.so.6"
LIBGCC = "libgcc_s.so.1"
NEWEST_SYSTEM_LIBGCC = 7


def run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def needs_new_libgcc(file: Path) -> bool:
    """The others use the system's, so that the whole process unwinds with one."""
    with file.open("rb") as stream:
        needs: Any = ELFFile(stream).get_section_by_name(".gnu.version_r")
        return needs is not None and any(
            int(version.name.removeprefix("GCC_").split(".")[0]) > NEWEST_SYSTEM_LIBGCC
            for library, versions in needs.iter_versions()
            if library.name == LIBGCC
            for version in versions
        )


def needed_by(file: Path, libraries: Path) -> list[str]:
    names = run("patchelf", "--print-needed", file).split()
    ours = [name for name in names if (libraries / name).exists()]
    return [name for name in ours if name != LIBGCC or needs_new_libgcc(file)]


def copy_with_needs(files: list[Path], libraries: Path, folder: Path) -> list[Path]:
    """The copies of the libraries that these files need, and that those need."""
    copies: list[Path] = []
    waiting = list(files)
    while waiting:
        for name in needed_by(waiting.pop(), libraries):
            if not (folder / name).exists():
                copies.append(Path(shutil.copy(libraries / name, folder / name)))
                waiting.append(copies[-1])
    return copies


def forget_prefix(file: Path, prefix: Path) -> None:
    """OpenSSL and Kerberos read settings under it, and on another machine anyone may own it."""
    built_in = bytes(prefix)
    nowhere = b"/nonexistent".rjust(len(built_in), b"/")
    file.write_bytes(file.read_bytes().replace(built_in, nowhere))


def gather(roots: list[Path], also: list[Path], libraries: Path, folder: Path) -> list[Path]:
    """Fills `folder`, and points everything at it. The first of `also` is the allocator."""
    folder.mkdir()
    copies = [Path(shutil.copy(file, folder)) for file in also]
    copies += copy_with_needs(roots + copies, libraries, folder)
    for file in roots + copies:
        run("strip", "--strip-unneeded", file)
        rpath = "$ORIGIN" if file in copies else f"$ORIGIN/../{folder.name}"
        run("patchelf", "--force-rpath", "--set-rpath", rpath, file)
    for file in roots:
        run("patchelf", "--add-needed", also[0].name, file)
    for file in copies:
        forget_prefix(file, libraries.parent)
    return copies


def defined_in(file: Path) -> set[str]:
    with file.open("rb") as stream:
        table: Any = ELFFile(stream).get_section_by_name(".dynsym")
        symbols = table.iter_symbols()
        return {each.name for each in symbols if isinstance(each["st_shndx"], int) and each.name}


def make_private(roots: list[Path], copies: list[Path], folder: Path) -> None:
    files = roots + copies
    symbols = {name for file in files for name in defined_in(file) if name.startswith("_Z")}
    symbols |= defined_in(folder / LIBSTDCXX)
    names = {file.name: file.name.replace("lib", "libtensorferry_", 1) for file in copies}
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} tensorferry{name}\n" for name in symbols)
        renames.flush()
        for file in files:
            for name in needed_by(file, folder):
                run("patchelf", "--replace-needed", name, names[name], file)
            run("patchelf", "--rename-dynamic-symbols", renames.name, file)
    for file in copies:
        run("patchelf", "--set-soname", names[file.name], file)
        file.rename(file.with_name(names[file.name]))


def pack_wheel(wheel: Path, dist: Path, libraries: Path, allocator: Path, scratch: Path) -> None:
    tool = [sys.executable, "-m", "wheel"]
    run(*tool, "unpack", wheel, "--dest", scratch)
    (tree,) = scratch.iterdir()
    roots, folder = list(tree.glob("tensorferry/*.so")), tree / "tensorferry.libs"
    copies = gather(roots, [allocator], libraries, folder)
    write_licenses(copies, libraries.parent, next(tree.glob("*.dist-info")))
    make_private(roots, copies, folder)
    run(*tool, "pack", tree, "--dest-dir", scratch)
    run(*tool, "tags", "--remove", "--platform-tag", PLATFORM, *scratch.glob("*.whl"))
    shutil.move(next(scratch.glob("*.whl")), dist)


def pack_program(
    program: Path, archive: Path, libraries: Path, allocator: Path, scratch: Path
) -> None:
    (scratch / "bin").mkdir()
    root = Path(shutil.copy(program, scratch / "bin"))
    # The program loads libcurl only when it first needs it.
    copies = gather([root], [allocator, libraries / "libcurl.so.4"], libraries, scratch / "lib")
    write_licenses(copies, libraries.parent, scratch)
    scratch.chmod(0o755)
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        tar.add(scratch, archive.name.removesuffix(".tar.gz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", type=Path, required=True)
    parser.add_argument("--allocator", type=Path, required=True)
    parser.add_argument("kind", choices=["wheel", "program"])
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pack = pack_wheel if given.kind == "wheel" else pack_program
        pack(given.source, given.destination, given.libraries, given.allocator, Path(scratch))


if __name__ == "__main__":
    main()
