import os
import re

import numpy as np
import pytest

from dindex import _demo

TOPICS = {
    "birds": "heron wren finch swift owl crane robin lark",
    "tools": "hammer chisel plane rasp saw drill clamp vice",
    "fruit": "apple quince plum fig pear melon lime date",
}


@pytest.fixture
def corpus(tmp_path):
    rng = np.random.default_rng(0)
    for topic, words in TOPICS.items():
        (tmp_path / topic / "deeper").mkdir(parents=True)
        for k in range(10):
            file = tmp_path / topic / ("deeper" if k % 2 else "") / f"{k}.txt"
            file.write_text("The " + " and ".join(rng.choice(words.split(), 6, replace=False)))
    return tmp_path


@pytest.fixture
def demo(dindex_client, capsys):
    def run(*paths):
        _demo.run(paths, dindex_client)
        return capsys.readouterr().out

    return run


def test_folders_are_learnt_whatever_else_lies_in_them(demo, corpus, monkeypatch):
    monkeypatch.setattr(_demo, "FILES_PER_CHUNK", 16)
    (corpus / "birds" / "empty.txt").touch()
    (corpus / "birds" / "gone.txt").symlink_to(corpus / "nowhere")
    (corpus / "fruit" / "photo.jpg").write_bytes(bytes(range(256)))
    (corpus / "fruit" / "latin.txt").write_text("pêche fig plum pear", "latin-1")
    (corpus / "tools" / "wide.txt").write_text("saw drill clamp rasp", "utf-16")
    os.mkfifo(corpus / "tools" / "pipe")
    out = demo(corpus)
    assert "32 documents" in out
    assert "Skipped 2 " in out
    assert "6 held-out files, among 3 folders" in out
    assert "100%  from all words" in out
    assert "100%  from the first" in out
    assert len(re.findall(r"^\[\d/6\] .* \d+\.\d s$", out, re.MULTILINE)) == 6
    groups = re.findall(r"^  (\w+)/.*\n((?: {6}.*\n){3})", out, re.MULTILINE)
    assert groups
    for folder, neighbours in groups:
        assert neighbours.count(f"{folder}/") == 3


def test_one_file_is_too_little_to_classify(demo, corpus):
    assert "Classifying needs two folders" in demo(corpus / "birds" / "0.txt")


@pytest.mark.parametrize("contents", [[], [b"", b"\0ab"]])
def test_a_folder_without_text_is_an_error(demo, tmp_path, contents):
    for k, content in enumerate(contents):
        (tmp_path / str(k)).write_bytes(content)
    with pytest.raises(ValueError, match="no text"):
        demo(tmp_path)


def test_each_path_may_be_a_class_of_its_own(corpus):
    birds, tools = corpus / "birds" / "deeper", corpus / "tools" / "deeper"
    files, folders = _demo.find_files([birds, tools, birds])
    assert len(files) == 10
    assert folders == [str(birds)] * 5 + [str(tools)] * 5


def test_the_default_is_the_standard_library():
    files, _ = _demo.find_files([])
    assert any(file.match("json/decoder.py") for file in files)
    assert not any(file.match("numpy/__init__.py") for file in files)
