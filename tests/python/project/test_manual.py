"""The manual is complete, and its examples print what they say."""

import re
import subprocess
from pathlib import Path

import pytest
from page_examples import RUNNABLE, check_page
from support import BUILD, FIXTURES, ROOT, SANITIZED

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HEADERS = sorted(h for h in ROOT.glob("libstatedict/include/*/*.h") if h.name != "statedict.h")
MANUAL = {page.name: page for page in [*ROOT.glob("man/*"), *BUILD.glob("man/man3/*")]}


def rendered(page):
    text = subprocess.check_output(["mandoc", "-Tascii", page], text=True)
    return re.sub(".\b", "", text)


def words(text):
    return "".join(re.findall(r"\w+", text))


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_a_page_has_all_that_its_header_says(header):
    source = re.sub(r"\b([a-z]+)\.h\b", r"statedict-\1(3)", header.read_text())
    page = words(rendered(MANUAL[f"statedict-{header.stem}.3"])).lower()
    comments = re.findall(r"/\*(?! clang-format)(.*?)\*/", source, re.DOTALL)
    code = re.sub(r"/\*.*?\*/|^#[^\n]*", "", source, flags=re.DOTALL | re.MULTILINE)
    parts = [sentence for comment in comments for sentence in re.split(r"[.:]\s", comment)]
    parts += re.split(r"SD_API|SD_\w+_DECLS|typedef|[,;{]|\} \w+", code)
    assert [part for part in parts if words(part).lower() not in page] == []


def test_cross_references_lead_somewhere():
    declared = set(re.findall(r"\b(?:sd|SD)_\w+", "".join(map(Path.read_text, HEADERS))))
    texts = {page: page.read_text() for page in PAGES}
    texts |= {page: rendered(page) for name, page in MANUAL.items() if not name.startswith("sd_")}
    for page, text in texts.items():
        for name, section in re.findall(r"\b(sd-[a-z-]+|[a-z-]*statedict[a-z-]*)\((\d)\)", text):
            assert f"{name}.{section}" in MANUAL, page
        if page.name != "architecture.md":  # it also names private functions
            assert set(re.findall(r"\b(sd_\w+)\(\)", text)) <= declared, page
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), page


@pytest.mark.skipif(SANITIZED, reason="the programs would need the sanitizer's runtime")
def test_the_c_examples(tmp_path):
    pattern = r"^\.Ss ([^\n]*).*?^\.Bd [^\n]*\n(.*?)^\.Ed"
    examples = dict(re.findall(pattern, MANUAL["libstatedict.3"].read_text(), re.M | re.S))
    includes = ["err.h", "string.h", "statedict/statedict.h"]
    for title, code in examples.items():
        source = "".join(f"#include <{name}>\n" for name in includes)
        source += "int main(int n, char **words) { char *path = words[n - 1]; sd_error err;\n"
        source += code.replace("\\e", "\\") + "}\n"
        flags = ["-Wall", "-Wextra", "-Werror", "-I", ROOT / "libstatedict/include"]
        flags += ["-L", BUILD / "lib", "-lstatedict", f"-Wl,-rpath,{BUILD / 'lib'}"]
        compile = ["cc", "-xc", "-", *flags, "-o", tmp_path / "example"]
        subprocess.run(compile, input=source, text=True, check=True)
        path = "training/gan_one_prefixed.pt" if "cause" in title else "prefix/dataparallel.pt"
        if "GPU" not in title:
            subprocess.run([tmp_path / "example", FIXTURES / path], cwd=tmp_path, check=True)
    assert (tmp_path / "saved.pt").exists() and list(tmp_path.glob("model/*.safetensors"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if RUNNABLE.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_the_examples(page, tmp_path):
    if SANITIZED and "import statedict" in page.read_text():
        pytest.skip("Python would have to preload the sanitizer")
    check_page(page, tmp_path, BUILD / "bin")
