"""Each way to install, tried outside the checkout by running the main job or the example loader.

The git URLs lead to the checkout's last commit, so uncommitted changes are not in those tests.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import corpus_lib
import pytest
import torch
from support import BUILD, FIXTURES, ROOT, call, save
from torch import nn

TOOLS = sorted(source.stem for source in (ROOT / "tools").glob("sd-*.c"))
HEADERS = sorted((ROOT / "libstatedict/include/statedict").glob("*.h"))
GIT_URL = ROOT.as_uri()


def check_main_job(prefix, work):
    tool = prefix / "bin/sd-strip-prefix"
    source = FIXTURES / "prefix/dataparallel_cuda0.pt"
    call(tool, source, "--map-location", "cpu", "-o", work / "clean.pt")
    corpus_lib.Net().load_state_dict(torch.load(work / "clean.pt"), strict=True)
    assert re.search(rf"libstatedict\.so\.\d+ => {prefix}/", call("ldd", tool))
    assert all((prefix / "bin" / name).exists() for name in TOOLS)


def declared_functions(header):
    return re.findall(r"^SD_API\b[^;(]*\b(sd_\w+)\(", header.read_text(), re.MULTILINE)


def check_manual(prefix):
    """Each function's name leads to the page of its header."""
    manual = prefix / "share/man"
    assert all((manual / f"man1/{tool}.1").exists() for tool in TOOLS)
    for header in HEADERS:
        for name in declared_functions(header):
            if shutil.which("man"):
                page = call("man", "-M", manual, "-w", name).strip()
            else:
                page = manual / (manual / f"man3/{name}.3").read_text().split()[1]
            assert Path(page) == manual / f"man3/statedict-{header.stem}.3"
            assert name in Path(page).read_text()
    assert (manual / "man3/sd_dict_open.3").exists() and (manual / "man3/libstatedict.3").exists()


def check_loader(program, work, **environment):
    model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1)).eval()
    path = save(nn.DataParallel(model).state_dict(), work / "model.pt", "cuda:0")
    printed = float(call(program, path, "1", "2", **environment))
    assert printed == pytest.approx(model(torch.tensor([[1.0, 2.0]])).item(), abs=1e-5)


def build_with_cmake(source, build, *options):
    call("cmake", "-S", source, "-B", build, *options)
    call("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    return build / "classify"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was then moved."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libstatedict.a")).parent


def test_cmake_install(prefix, tmp_path):
    check_main_job(prefix, tmp_path)
    check_manual(prefix)


def test_the_cuda_module_is_found_from_there(prefix, libdir):
    if not (libdir / "libstatedict-cuda.so").exists():
        pytest.skip("the CUDA module was not built, since there is no CUDA Toolkit")
    command = [prefix / "bin/sd-load", FIXTURES / "prefix/plain.pt", "--map-location", "cuda:0"]
    traced = subprocess.run(command, env={"LD_DEBUG": "files"}, capture_output=True, text=True)
    assert re.search(rf"calling init: {prefix}/.*libstatedict-cuda\.so", traced.stderr)


def test_exactly_the_declared_functions_are_exported(libdir):
    declared = {name for header in HEADERS for name in declared_functions(header)}
    symbols = call("nm", "--dynamic", "--defined-only", "-j", libdir / "libstatedict.so")
    assert set(symbols.split()) == declared
    assert "Library soname: [libstatedict.so.0]" in call(
        "readelf", "-d", libdir / "libstatedict.so"
    )


def test_the_static_library_stays_in_its_namespace(libdir):
    symbols = call("nm", "--extern-only", "--defined-only", "-j", libdir / "libstatedict.a").split()
    assert symbols and [name for name in symbols if not name.startswith("sd_")] == []


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
@pytest.mark.parametrize("compiler, language", [("cc", "c11"), ("c++", "c++11"), ("c++", "c++20")])
def test_a_header_compiles_alone(header, compiler, language, prefix, tmp_path):
    source = tmp_path / ("use.c" if compiler == "cc" else "use.cpp")
    source.write_text(
        f"#include <statedict/{header.name}>\n"
        "int main(void) { sd_work_options o = SD_OPTIONS(sd_work_options); return !!o.threads; }\n"
    )
    flags = [f"-std={language}", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    call(compiler, *flags, "-I", prefix / "include", source)


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(static, libdir, tmp_path):
    query = ["pkg-config", "--cflags", "--libs", "statedict", *["--static"] * static]
    flags = call(*query, PKG_CONFIG_PATH=libdir / "pkgconfig")
    flags = flags.replace("-lstatedict", "-l:libstatedict.a") if static else flags
    call("cc", ROOT / "examples/classify.c", *flags.split(), "-lm", "-o", tmp_path / "classify")
    check_loader(tmp_path / "classify", tmp_path, LD_LIBRARY_PATH="" if static else libdir)


@pytest.mark.parametrize("target", ["statedict", "statedict_static"])
def test_find_package(target, prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lists = source / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("::statedict m", f"::{target} m"))
    program = build_with_cmake(source, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    check_loader(program, tmp_path)


def test_fetch_content(tmp_path):
    shutil.copy(ROOT / "examples/classify.c", tmp_path)
    commit = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\n"
        "project(loader C)\n"
        "include(FetchContent)\n"
        f"FetchContent_Declare(statedict GIT_REPOSITORY {GIT_URL} GIT_TAG {commit})\n"
        "FetchContent_MakeAvailable(statedict)\n"
        "add_executable(classify classify.c)\n"
        "target_link_libraries(classify PRIVATE statedict::statedict m)\n"
    )
    check_loader(build_with_cmake(tmp_path, tmp_path / "build"), tmp_path)


def test_deb(tmp_path):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [package] = tmp_path.glob("libstatedict_*.deb")
    depends = call("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libzip", "libdeflate", "libjansson", "libpcre2"))
    assert not re.search("cuda|cublas|nvidia|mpi", depends)
    call("apt-get", "install", "--simulate", package)
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    check_main_job(tmp_path / "root/usr", tmp_path)
    check_manual(tmp_path / "root/usr")


def test_pip_from_a_git_url(tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    call(tmp_path / "venv/bin/pip", "install", f"git+{GIT_URL}", CMAKE_ARGS="-DSTATEDICT_CUDA=OFF")
    check_main_job(tmp_path / "venv", tmp_path)
    program = "import statedict, sys; print(len(statedict.open(sys.argv[1])))"
    assert call(tmp_path / "venv/bin/python", "-c", program, FIXTURES / "prefix/plain.pt") == "10\n"
    libraries = re.findall(r"(\S+)\.so\S* => (\S+)", call("ldd", tmp_path / "venv/bin/sd-load"))
    from_the_system = {name for name, path in libraries if not path.startswith(str(tmp_path))}
    assert from_the_system <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s"}


@pytest.mark.parametrize(
    "word, before, offered",
    [("--ma", "x", "--map-location"), ("l", "--format", "legacy"), ("", "-o", "")],
)
def test_bash_completes(word, before, offered, prefix):
    script = prefix / "share/bash-completion/completions/sd-strip-prefix"
    program = (
        f'. {script}; _sd-strip-prefix sd-strip-prefix "{word}" {before}; echo ${{COMPREPLY[0]}}'
    )
    assert call("bash", "-c", program).strip() == offered


@pytest.mark.parametrize("tool", TOOLS)
def test_zsh_completes(tool, prefix):
    program = f"""
        zmodload zsh/zpty
        zpty shell zsh -f -i
        zpty -w shell 'fpath=({prefix}/share/zsh/vendor-completions $fpath)'
        zpty -w shell 'autoload compinit; compinit -u -D; {tool}() {{ echo "got:$*:" }}'
        zpty -w shell $'{tool} --vers\\t'
        zpty -r shell line '*got:-*:*'
        echo $line
    """
    assert "got:--version:" in call("timeout", "60", "zsh", "-c", program, TERM="xterm")
