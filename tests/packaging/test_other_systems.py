"""The library and the tools compile and link for macOS and musl, with zig. Nothing here runs them.

The dependencies are not built for those systems. Their headers are this machine's, and empty
functions stand for them in the link, so every other symbol must be in that system's C library.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import BUILD, ROOT

HEADERS = r"zip\.h|zipconf\.h|zlib\.h|zconf\.h|jansson.*|libdeflate\.h|zstd.*|pcre2\.h|openssl"
DEPENDENCIES = r"json_|zip_|EVP_|pcre2_|libdeflate_|ZSTD_|inflate|get_crc_table|crc32"
FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror", "-O0", "-g0"]
FLAGS += ["-D_GNU_SOURCE", "-D_DARWIN_C_SOURCE", "-D_FILE_OFFSET_BITS=64", "-fno-sanitize=all"]
FLAGS += ["-Wno-enum-float-conversion"]  # our constants are enums


def zig(target, *arguments):
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """A folder with their headers alone, and with a source of the stand-ins."""
    folder = tmp_path_factory.mktemp("dependencies")
    for header in [*Path("/usr/include").iterdir(), *Path("/usr/include").glob("*-linux-gnu/*")]:
        if re.fullmatch(HEADERS, header.name):
            subprocess.run(["cp", "-rL", header, folder], check=True)
    built = [BUILD / "lib/libstatedict.a", BUILD / "lib/libstatedict_front_end.a"]
    built += BUILD.glob("tools/**/sd-*.c.o")
    listed = subprocess.check_output(["nm", "-gP", *built], text=True)
    rows = set(re.findall(rf"^((?:{DEPENDENCIES})\w*) (\w)", listed, re.MULTILINE))
    names = {name for name, _ in rows} - {name for name, kind in rows if kind != "U"}
    # zlib's header chooses this name by the system, and macOS has iconv in a library of its own.
    names |= {"crc32_combine", "crc32_combine64", "iconv", "iconv_open", "iconv_close"}
    (folder / "stand_ins.c").write_text("".join(f"void {name}(void) {{}}\n" for name in names))
    return folder


@pytest.mark.parametrize(
    "target, path",
    [
        ("aarch64-macos", "posix"),
        ("x86_64-macos", "posix"),
        ("x86_64-linux-musl", "posix"),
        ("aarch64-linux-musl", "linux"),
    ],
)
def test_it_compiles_and_links(target, path, dependencies, tmp_path):
    left_out = ROOT / "libstatedict/src/os" / ("linux.c" if path == "posix" else "posix.c")
    shared = [source for source in ROOT.glob("libstatedict/src/**/*.c") if source != left_out]
    shared += [source for source in ROOT.glob("tools/*/*.c") if source.parent.name != "mpi"]
    tools = sorted(ROOT.glob("tools/sd-*.c"))

    def compiled(source):
        output = tmp_path / ("_".join(source.relative_to(ROOT).parts) + ".o")
        own = ROOT / ("tools" if source.is_relative_to(ROOT / "tools") else "libstatedict/src")
        search = ["-I", own, "-I", ROOT / "libstatedict/include", "-isystem", dependencies]
        search += ["-I", BUILD / "libstatedict/generated"]
        done = zig(target, *FLAGS, *search, "-c", source, "-o", output)
        assert done.returncode == 0, done.stderr
        return output

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [*pool.map(compiled, shared), dependencies / "stand_ins.c"]
    for tool in tools:
        done = zig(target, *objects, compiled(tool), "-o", tmp_path / tool.stem)
        assert done.returncode == 0, done.stderr

    # The link is a real check: it misses a function that this C library lacks.
    lacking = tmp_path / "lacking.c"
    lacking.write_text("int getcpu64(void); int main(void) { return getcpu64(); }")
    assert "getcpu64" in zig(target, *objects, lacking, "-o", tmp_path / "lacking").stderr
