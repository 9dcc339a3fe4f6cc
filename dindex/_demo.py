"""``dindex demo``: embed text files, find similar ones, and learn which folder each belongs to.

A document is the list of its distinct words. Each word has a random vector, longer the rarer the
word is, and a document's vector is the sum of its words'. Documents that share rare words
therefore point the same way.
"""

from __future__ import annotations

import codecs
import os
import re
import sysconfig
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait

import dindex as dx
from dindex._cluster import has_gpu_workers
from dindex._cluster.gpus import find_gpus
from dindex._core.arrays import Array, concrete, on_gpu

WIDTH = 512
OPENING_WORDS = 64
FILES_PER_CHUNK = 128
BYTES_PER_FILE = 2**20
HOLD_OUT_EVERY = 5
SKIPPED_FOLDERS = {"__pycache__", "site-packages", "dist-packages", "node_modules"}
WORD = re.compile(r"[^\W\d_]{2,}")


def run(paths: Sequence[Path], client: Client) -> None:
    files, folders = find_files(paths)
    n, gpu = len(files), has_gpu_workers(client) and not find_gpus().problem
    print(f"Device: {client.submit(name_device, gpu).result()}, {len(client.nthreads())} worker(s)")

    with client.as_current():
        with stage(1, f"tokenise {n:,} files"):
            hashes, documents = persist(*(to_device(x, gpu) for x in read_corpus(files)))

        with stage(2, "find each document's range of tokens"):
            starts, lengths = persist(*dx.segment_ranges(documents, n, sorted=True))

        with stage(3, "count words and make their vectors"):
            tokens, vocabulary = persist(*dx.factorize(hashes))
            words = vocabulary.compute_chunk_sizes().size
            _, counts = dx.segment_ranges(tokens, words)
            # A word that only one document has says nothing about the others.
            rarity = (da.log(n / counts) * (counts > 1)).astype("float32")
            noise = da.random.default_rng(0).random((words, WIDTH), "float32", chunks=(2**14, -1))
            (table,) = persist((to_device(noise, gpu) - 0.5) * rarity[:, None])

        with stage(4, "embed and pool the documents"):
            whole = fetch(dx.embedding_bag(table, tokens, documents, n, sorted=True))

        with stage(5, "mask and pool a padded batch of openings"):
            positions = starts[:, None] + to_device(da.arange(OPENING_WORDS), gpu)
            batch = dx.gather(tokens, positions, mode="clip")
            mask = dx.sequence_mask(lengths, OPENING_WORDS, dtype="float32")
            openings = fetch((dx.gather(table, batch) * mask[..., None]).sum(axis=1))

        with stage(6, "classify by folder"):
            text = fetch(lengths) > 0
            classes, labels = np.unique(np.array(folders)[text], return_inverse=True)
            targets = fetch(dx.one_hot(to_device(da.from_array(labels), gpu), len(classes)))
            held_out = np.arange(1, len(labels) + 1) % HOLD_OUT_EVERY == 0
            whole, openings = unit(whole[text]), unit(openings[text])
            guesses = {
                "from all words": classify(whole, targets, held_out),
                f"from the first {OPENING_WORDS}": classify(openings, targets, held_out),
                "always the largest folder": targets[~held_out].sum(axis=0).argmax(),
            }

    print(f"\n{text.sum():,} documents, {tokens.size:,} tokens, {words:,} distinct words.", end=" ")
    print(f"Skipped {n - text.sum():,} binary, empty or unreadable files.")
    show_neighbours(np.array(short_names(files))[text], whole, labels)
    if len(classes) == 1 or not held_out.any():
        print(f"\nClassifying needs two folders and {HOLD_OUT_EVERY} documents.")
        return
    print(f"\nAccuracy on {held_out.sum():,} held-out files, among {len(classes):,} folders:")
    for method, guess in guesses.items():
        print(f"  {np.mean(guess == labels[held_out]):4.0%}  {method}")


# Files to tokens


def find_files(paths: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """List every file once, with its class: its folder, at most one level below its path."""
    # CPython's test suite is larger than the rest of the library, and many installs leave it out.
    skipped = SKIPPED_FOLDERS if paths else SKIPPED_FOLDERS | {"test"}
    found: dict[Path, str] = {}
    for root in (path.resolve() for path in paths or [Path(sysconfig.get_path("stdlib"))]):
        if root.is_file():
            found[root] = str(root.parent)
        for folder, below, names in os.walk(root):
            below[:] = sorted(d for d in below if d not in skipped and not d.startswith("."))
            top = root.joinpath(*Path(folder).relative_to(root).parts[:1])
            files = (Path(folder, name) for name in sorted(names))
            found |= {file: str(top) for file in files if os.path.isfile(file)}
    return list(found), list(found.values())


def read_words(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream:
            raw = stream.read(BYTES_PER_FILE)
    except OSError:
        return []
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if is_utf16 else "utf-8", errors="replace")
    return [] if "\0" in text else list(dict.fromkeys(WORD.findall(text.lower())))


def tokenise(files: list[Path], first: int) -> Array:
    """Return a row for each token, with its word's hash and its document's number."""
    rows = [
        (zlib.crc32(word.encode()), document)
        for document, file in enumerate(files, first)
        for word in read_words(file)
    ]
    return np.array(rows, np.int64).reshape(-1, 2)


def read_corpus(files: list[Path]) -> tuple[da.Array, da.Array]:
    tasks = [
        dask.delayed(tokenise)(files[first : first + FILES_PER_CHUNK], first)
        for first in range(0, len(files), FILES_PER_CHUNK)
    ]
    chunks = [da.from_delayed(task, (np.nan, 2), np.int64) for task in tasks]
    if not chunks or not (rows := da.concatenate(chunks).persist().compute_chunk_sizes()).size:
        raise ValueError(f"found no text in {len(files)} file(s)")
    return rows[:, 0], rows[:, 1]


# Vectors to answers. With one vector a document, these are small enough for the client.


def unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(concrete(vectors), axis=1, keepdims=True), 1e-9)


def classify(vectors: Array, targets: Array, held_out: Array) -> Array:
    """Predict the held-out rows' classes by ridge regression of the others' one-hot targets."""
    known = vectors[~held_out]
    weights = np.linalg.solve(known.T @ known + np.eye(WIDTH), known.T @ targets[~held_out])
    return dx.one_hot_to_index(vectors[held_out] @ weights, mode="argmax")


def show_neighbours(names: Array, vectors: Array, labels: Array) -> None:
    """Print one document from each of several large folders, beside the three most like it."""
    _, sizes = dx.segment_ranges(labels)
    print("\nNearest documents, by cosine:")
    for label in np.argsort(-sizes, kind="stable")[:12:2]:
        query = np.flatnonzero(labels == label)[sizes[label] // 2]
        cosines = (vectors @ vectors[query]).round(2)
        nearest = [k for k in np.argsort(-cosines, kind="stable")[:4] if k != query][:3]
        print(
            f"  {names[query]}", *(f"      {cosines[k]:.2f}  {names[k]}" for k in nearest), sep="\n"
        )


def short_names(files: list[Path]) -> list[str]:
    base = os.path.commonpath([file.parent for file in files])
    return [os.fsencode(file.relative_to(base)).decode(errors="replace") for file in files]


# The cluster


@contextmanager
def stage(number: int, title: str) -> Iterator[None]:
    print(f"[{number}/6] {title:<42}", end="", flush=True)
    start = time.perf_counter()
    try:
        yield
    finally:
        print(f"{time.perf_counter() - start:5.1f} s", flush=True)


def persist(*arrays: da.Array) -> tuple[Any, ...]:
    """Compute ``arrays`` now, and leave their chunks on the workers."""
    wait(arrays := dask.persist(*arrays))
    return arrays


def to_device(x: da.Array, gpu: bool) -> da.Array:
    return x.to_backend("cupy") if gpu else x


def fetch(x: da.Array) -> Array:
    result = x.compute()
    return result.get() if on_gpu(result) else result


def name_device(gpu: bool) -> str:
    if not gpu:
        return "CPU"
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
