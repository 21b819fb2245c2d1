"""Tiny tokenizers of each kind, and chat templates that behave as real families' do."""

import json
from functools import cache

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import LlamaTokenizer, PreTrainedTokenizerFast

from tests.tiny import CORPUS

SPECIAL = ["<unk>", "<s>", "</s>", "<|turn|>", "<|done|>"]
_TEXTS = [CORPUS, "user assistant [INST] [/INST] Assistant: a.\n\nb:\n  c   d", "The answer is red"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def _trained(pre_tokenizer, alphabet):
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizer
    options = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    core.train_from_iterator(
        _TEXTS * 2, trainers.BpeTrainer(vocab_size=len(alphabet) + 170, **options)
    )
    return core


def _pieces():
    bpe = json.loads(_trained(pre_tokenizers.Metaspace(), ["\n"]).to_str())["model"]
    vocab = {piece: place for place, piece in enumerate([*bpe["vocab"], *_BYTES])}
    return vocab, list(map(tuple, bpe["merges"]))


def _byte_level(pre_tokenizer):
    core = _trained(pre_tokenizer, pre_tokenizers.ByteLevel.alphabet())
    core.decoder, core.post_processor = (
        decoders.ByteLevel(),
        processors.ByteLevel(trim_offsets=True),
    )
    return core


def _sentencepiece(normalizer):
    core = Tokenizer(models.BPE(*_pieces(), unk_token="<unk>", byte_fallback=True))
    core.normalizer = normalizer
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    core.add_special_tokens(SPECIAL)
    return core


_MARKED = normalizers.Replace(" ", "▁")
_CORES = {
    # GPT-2 and Pythia
    "bytes": lambda: _byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False)),
    # Llama 3 and Qwen, where punctuation joins the letters after it and the line breaks after it
    "bytes, split by pattern": lambda: _byte_level(
        pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(
                    Regex(r"[^\n\p{L}]?\p{L}+|\d| ?[^\s\p{L}\d]+\n*|\s*\n+|\s+"), "isolated"
                ),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
    ),
    # Llama 2's older files, which mark a space after every special token
    "pieces, legacy": lambda: _sentencepiece(
        normalizers.Sequence([normalizers.Prepend("▁"), _MARKED])
    ),
    # Gemma
    "pieces, no leading space": lambda: _sentencepiece(_MARKED),
}
KINDS = [*_CORES, "llama", "stripping"]
ADDED = {"nothing": "$A", "start": "<s> $A", "start and end": "<s> $A </s>"}


@cache
def tokenizer_of(kind, added="nothing", template=None):
    if kind == "llama":
        vocab, merges = _pieces()
        tokenizer = LlamaTokenizer(vocab=vocab, merges=merges)
        tokenizer.add_special_tokens({"extra_special_tokens": SPECIAL[3:]})
    else:
        core = _CORES["pieces, legacy" if kind == "stripping" else kind]()
        if kind == "stripping":  # Phi-3, whose turn tokens swallow the spaces after them
            core.add_special_tokens([AddedToken(name, rstrip=True) for name in SPECIAL[3:]])
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=core, bos_token="<s>", eos_token="</s>"
        )
    if added != "nothing":
        backend = tokenizer.backend_tokenizer
        adding = processors.TemplateProcessing(
            single=ADDED[added], special_tokens=[("<s>", 1), ("</s>", 2)]
        )
        trims = [backend.post_processor] if kind.startswith("bytes") else []
        backend.post_processor = processors.Sequence([*trims, adding])
    tokenizer.chat_template = TEMPLATES.get(template)
    return tokenizer


def _turns(user, reply, opening, start=""):
    return (
        f"{start}{{% for m in messages %}}{{% if m.role == 'user' %}}{user}{{% else %}}{reply}"
        f"{{% endif %}}{{% endfor %}}{{% if add_generation_prompt %}}{opening}{{% endif %}}"
    )


def _chatml(content="m.content", reply="", opening="", start=""):
    head = "{{ '<|turn|>assistant\\n' }}"
    return _turns(
        f"{{{{ '<|turn|>user\\n' + {content} + '<|done|>\\n' }}}}",
        f"{head}{{{{ '{reply}' + {content} + '<|done|>\\n' }}}}",
        f"{head}{{{{ '{opening}' }}}}",
        start,
    )


TEMPLATES = {
    "chatml": _chatml(),
    "with a start token, trimming": _chatml("(m.content | trim)", start="{{ bos_token }}"),
    "rewriting": _chatml("m.content.strip().replace('\\n\\n', '\\n')"),
    "inst": _turns(
        "{{ bos_token + '[INST] ' + m.content.strip() + ' [/INST]' }}",
        "{{ ' ' + m.content.strip() + ' ' + eos_token }}",
        "",
    ),
    "ending in a space": _turns(
        "{{ 'User: ' + m.content + '\\n\\n' }}",
        "{{ 'Assistant: ' + m.content + eos_token }}",
        "{{ 'Assistant: ' }}",
    ),
}
CHAT_TEMPLATES = list(TEMPLATES)
TEMPLATES |= {
    "open reasoning": _chatml(opening="<think>\\n"),
    "open reasoning, empty in replies": _chatml(
        reply="<think>\\n\\n</think>\\n\\n", opening="<think>\\n"
    ),
    "no reasoning, empty in replies": _chatml(reply="<think>\\n\\n</think>\\n\\n"),
    "closed reasoning": _chatml(opening="<think>\\n\\n</think>\\n\\n"),
    "open reasoning token": _chatml(opening="<|begin_of_thought|>"),
}
