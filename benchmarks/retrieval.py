"""Ranking quality, and the speed of syncing and searching, beside LlamaIndex.

    python benchmarks/retrieval.py                    three short comparisons of speed
    python benchmarks/retrieval.py speed 10000        a synthetic folder of that many chunks
    python benchmarks/retrieval.py speed 100000 --no-model
    python benchmarks/retrieval.py quality FOLDER     a collection in TREC form

Both sides use the same ONNX file of all-MiniLM-L6-v2, cut at 256 tokens, LanceDB and hybrid
search, each in a process of its own. Loading libraries and the model is not timed, and each sync
starts from what is on disk. `--no-model` gives both sides vectors made from a hash of the text,
which leaves only their own costs.

A collection is a folder with three files, as Cranfield is published: documents (`<doc>` with
`<docno>`, `<title>` and `<text>`), queries (`<top>` with `<num>` and `<title>`) and labels
("query 0 document grade"). Labels name a query by its `<num>` or, failing that, its position.
"""

import argparse
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

from peers import QUIET, python_for

from agentskit.adapters._embedders import DEFAULT_LOCAL_MODEL
from agentskit.adapters._embedders.files import ModelFiles

PEER = [
    "fastembed==0.10.1",
    "lancedb==0.42.1",
    "llama-index-core==0.14.26",
    "llama-index-embeddings-fastembed==0.7.0",
    "llama-index-readers-file==0.8.0",
    "llama-index-vector-stores-lancedb==0.6.0",
    "onnxruntime==1.32.0",
    "tokenizers==0.23.3",
]
SECTIONS_PER_FILE = 10


def copy_model(folder):
    """Put the model where both sides can read it with no network."""
    files = ModelFiles(DEFAULT_LOCAL_MODEL)
    (folder / "onnx").mkdir(parents=True)
    (folder / "1_Pooling").mkdir()
    shutil.copy(files.weights(), folder / "onnx/model.onnx")
    names = ["config.json", "special_tokens_map.json", "sentence_bert_config.json"]
    settings = {name: files.settings(name) for name in [*names, "1_Pooling/config.json"]}
    # The published tokenizer pads and cuts every text at 128 tokens, though the model reads 256.
    settings["tokenizer.json"] = files.settings("tokenizer.json") | {"padding": None}
    settings["tokenizer.json"]["truncation"] = None
    settings["tokenizer_config.json"] = files.settings("tokenizer_config.json")
    settings["tokenizer_config.json"] |= {"model_max_length": 256, "max_length": 256}
    for name, content in settings.items():
        (folder / name).write_text(json.dumps(content))
    return list(settings["tokenizer.json"]["model"]["vocab"])


def write_collection(source, folder):
    """Write each document as a text file. Give the queries, and the grades for each."""

    def field(name, text):
        found = re.search(rf"<{name}>(.*?)</{name}>", text, re.S | re.I)
        return found[1].strip() if found else ""

    topics, grades = {}, defaultdict(dict)
    for file in sorted(filter(Path.is_file, source.iterdir())):
        text = file.read_text("utf-8")
        for document in re.findall(r"<doc>.*?</doc>", text, re.S | re.I):
            title, body = field("title", document), field("text", document)
            content = body if body.startswith(title) else f"{title}\n\n{body}"
            (folder / f"{field('docno', document)}.txt").write_text(content, "utf-8")
        for topic in re.findall(r"<top>.*?</top>", text, re.S | re.I):
            topics[field("num", topic)] = " ".join(field("title", topic).split())
        if "qrel" in file.name.lower():
            for query, _, document, grade in map(str.split, filter(str.strip, text.splitlines())):
                grades[query][document] = max(int(grade), 0)
    if not grades.keys() <= topics.keys():
        topics = {str(position): text for position, text in enumerate(topics.values(), 1)}
    judged = [query for query in topics if any(grades[query].values())]
    if not judged:
        sys.exit(
            f'{source} has no queries with labels. The labels\' file needs "qrel" in its name.'
        )
    return [topics[query] for query in judged], [grades[query] for query in judged]


def write_pdf(file, pages):
    from fpdf import FPDF

    document = FPDF()
    document.set_font("helvetica")
    for page in pages:
        document.add_page()
        for number, line in enumerate(textwrap.wrap(page, 90)):
            document.text(10, 20 + 6 * number, line)
    document.output(file)


def write_synthetic(chunks, vocabulary, folder, pdf=False):
    """Write Markdown of the model's own words, at a natural spread of frequency. Give queries."""
    rng = random.Random(0)
    words = [word for word in vocabulary if word.isascii() and word.isalpha() and len(word) > 1]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def phrase(length):
        return " ".join(rng.choices(words, cum_weights=weights, k=length))

    def section():
        sentences = (phrase(rng.randint(8, 20)).capitalize() for _ in range(rng.randint(2, 12)))
        return f"# {phrase(3)}\n\n{'. '.join(sentences)}.\n\n"

    for number in range(chunks // SECTIONS_PER_FILE):
        file = folder / f"{number // 100:03}/{number:05}.md"
        file.parent.mkdir(exist_ok=True)
        sections = [section() for _ in range(SECTIONS_PER_FILE)]
        if pdf:
            write_pdf(file.with_suffix(".pdf"), sections)
        else:
            file.write_text("".join(sections))
    return [phrase(10) for _ in range(200)]


def ndcg_at_10(sources, grades):
    """With linear gains, as trec_eval has. A document ranks where its best chunk does."""

    def gain(ranked):
        return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(ranked[:10], 1))

    documents = dict.fromkeys(Path(source).stem for source in sources)
    return gain([grades.get(name, 0) for name in documents]) / gain(sorted(grades.values())[::-1])


def measure(side, work, job):
    os.environ["UV_LINK_MODE"] = "copy"  # NLTK refuses data files that are hard links.
    python = sys.executable if side == "agentskit" else python_for("llama-index", PEER)
    (work / "job.json").write_text(json.dumps(job))
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    quiet["LANCEDB_LOG"] = "error"
    runner = Path(__file__).with_name("retrieval_sides.py")
    subprocess.run([python, runner, side, work], env=QUIET | quiet, check=True)
    return json.loads((work / "result.json").read_text())


def show(results):
    ours, peer = results["agentskit"], results.get("llamaindex")
    print(f"{'':28}" + "".join(f"{side:>12}" for side in results) + ("   peer/ours" * bool(peer)))
    for name in ours:
        row = "".join(f"{result[name]:12,.3f}" for result in results.values())
        ratio = f"{peer[name] / ours[name]:11.1f}x" if peer and "," in name else ""
        print(f"{name:28}{row}{ratio}")


def compare(what, target, *, model=True, pdf=False, peer=True):
    subject = (
        f"{int(target):,} chunks of {'PDF' if pdf else 'Markdown'}" if what == "speed" else target
    )
    print(f"\n{subject}, {'with' if model else 'without'} the model", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        work, grades = Path(temporary), None
        vocabulary = copy_model(work / "model")
        (work / "documents").mkdir()
        if what == "quality":
            queries, grades = write_collection(Path(target), work / "documents")
        else:
            queries = write_synthetic(int(target), vocabulary, work / "documents", pdf)
        job = {"queries": queries, "model": model, "markdown": not (grades or pdf)}
        job["top_k"] = 30 if grades else 5  # For quality, enough to give ten different documents.
        results = {}
        for side in ["agentskit", "llamaindex"] if peer else ["agentskit"]:
            results[side] = result = measure(side, work, job)
            rankings = result.pop("rankings")
            if grades:
                result["nDCG@10"] = sum(map(ndcg_at_10, rankings, grades, strict=False)) / len(
                    grades
                )
        show(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="?", choices=["quality", "speed"])
    parser.add_argument("target", nargs="?", help="the collection's folder, or a number of chunks")
    parser.add_argument("--no-model", action="store_true", help="use vectors made from a hash")
    parser.add_argument("--pdf", action="store_true", help="write PDFs, a chunk to a page")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    what, target, peer = arguments.what, arguments.target, not arguments.no_peer

    if what is None:
        compare("speed", 1_000, peer=peer)
        compare("speed", 10_000, model=False, peer=peer)
        compare("speed", 2_000, model=False, pdf=True, peer=peer)
    elif target is None:
        parser.error("give the collection's folder after quality, or a number after speed")
    else:
        compare(what, target, model=not arguments.no_model, pdf=arguments.pdf, peer=peer)


if __name__ == "__main__":
    main()
