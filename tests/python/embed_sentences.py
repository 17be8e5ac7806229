"""Writes real sentence embeddings for test_search_data.py: embed_sentences.py MODEL OUT.npy

MODEL is a folder with all-MiniLM-L6-v2's tokenizer.json and onnx/model.onnx. The sentences are
those of this project's docs and comments. It needs onnxruntime, and tokenizers 1.0.
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tokenizers

ROOT = Path(__file__).resolve().parents[2]
COUNT = 6_000


def sentences():
    texts = [path.read_text() for path in sorted(ROOT.glob("docs/*.md"))]
    for path in sorted(ROOT.glob("daemon/**/*.[ch]")):
        texts += re.findall(r"/\*(.*?)\*/", path.read_text().replace("\n *", " "), re.DOTALL)
    found = (" ".join(part.split()) for text in texts for part in re.split(r"\.\s|\|", text))
    return [sentence for sentence in found if 25 < len(sentence) < 150][:COUNT]


def main(folder, out):
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    model = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")
    rows = []
    for sentence in sentences():
        encoding = tokenizer.encode(sentence)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        rows.append(model.run(None, inputs)[0][0].mean(0))
    np.save(out, np.float16(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
