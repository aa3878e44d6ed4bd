"""Chats with a language model, and prints its answers as they come.

python examples/chat.py HuggingFaceTB/SmolLM2-135M-Instruct
python examples/chat.py model.gguf "What is a compiler?"

It needs `pip install transformers jinja2` for the tokenizer and the chat template.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from to_gguf import convert, download
from transformers import AutoTokenizer, PreTrainedTokenizerBase, TextStreamer

import lect


def load(model: str) -> tuple[lect.Program, PreTrainedTokenizerBase]:
    if (path := Path(model)).suffix == ".gguf":
        return lect.load(path), AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
    folder = download(model)
    with tempfile.TemporaryDirectory() as scratch:  # The program keeps the file open.
        convert(folder, path := Path(scratch, "model.gguf"))
        return lect.load(path), AutoTokenizer.from_pretrained(folder)


class Generator:
    """Continues lists of tokens. The session's cache is kept while each list extends the last."""

    def __init__(self, session: lect.Session, temperature: float) -> None:
        self.session, self.temperature = session, temperature
        self.seen: list[int] = []
        self.random = np.random.default_rng()

    def continuation(self, tokens: list[int]) -> Iterator[int]:
        if tokens[: len(self.seen)] != self.seen or tokens == self.seen:
            self.session.reset()
            self.seen = []
        new = tokens[len(self.seen) :]
        while True:
            logits = self.session.run({"tokens": np.int64(new)})["logits"]
            self.seen += new
            if self.temperature:  # The largest after adding this noise is a sample of the softmax.
                logits = logits + self.temperature * self.random.gumbel(size=logits.shape)
            new = [int(logits.argmax())]
            yield new[0]


def questions() -> Iterator[str]:
    try:
        while True:
            yield input("> ")
    except (EOFError, KeyboardInterrupt):
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a .gguf file, or a model's name on the hub or its folder")
    parser.add_argument("prompt", nargs="?", help="answer this alone, and stop")
    parser.add_argument("--max-tokens", type=int, default=256, help="in one answer")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--precision", default="int8", help='"full" keeps activations in f32')
    arguments = parser.parse_args()

    program, tokenizer = load(arguments.model)
    session = lect.compile(program, precision=arguments.precision).session()
    generator, messages = Generator(session, arguments.temperature), []
    for question in [arguments.prompt] if arguments.prompt else questions():
        messages.append({"role": "user", "content": question})
        if tokenizer.chat_template:
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
        else:
            prompt = tokenizer.encode(question)
        streamer, answer, start = TextStreamer(tokenizer), [], time.perf_counter()
        for token in itertools.islice(generator.continuation(prompt), arguments.max_tokens):
            if token == tokenizer.eos_token_id:
                break
            answer.append(token)
            streamer.put(np.int64([token]))
        streamer.end()
        print(
            f"[{len(answer) / (time.perf_counter() - start):.0f} tokens a second]", file=sys.stderr
        )
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    try:
        main()
    except lect.LectError as error:
        sys.exit(f"error: {error}")
