"""Tokenizers with every kind of setting in their files, against transformers' AutoTokenizer.

MPDIST_TOKENIZER_TRIALS sets how many random folders are tried."""

import functools
import json
import os
import random
import shutil

import tokenizers
import transformers
from support import ROOT, Case, read_npy
from tokenizers import normalizers, pre_tokenizers

MARK = "\u2581"
ADDED = [
    "<s>",
    "</s>",
    "<unk>",
    "<|endoftext|>",
    "<mask>",
    "<|im_end|>",
    "[INST]",
    "\n\n",
    "ale",
    "a b",
    "<s>x",
]
ADDED += [MARK * 2, "e\u0301t"]
AWKWARD = [
    " ",
    " ",
    "  ",
    "\n",
    "\t",
    MARK,
    "\u00a0",
    "12",
    " 3",
    "'s",
    "e\u0301",
    "\u212b",
    "中文。",
    "文",
    "😀",
]
AWKWARD += [" the", "scale", "rank", "_", "<0x41>", "<", "x", *ADDED]
FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def metaspace(scheme, split):
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": split}


# Each is a normaliser and a pre-tokenizer.
OF_CHARACTERS = [
    ({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARK}, REPLACE]}, None),
    (
        REPLACE,
        {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
    ),
    *((None, metaspace(scheme, split)) for scheme in ("first", "always", "never") for split in (False, True)),
    ({"type": "NFC"}, metaspace("first", False)),
]
OF_BYTES = [
    (None, BYTE_LEVEL),
    ({"type": "NFC"}, BYTE_LEVEL | {"add_prefix_space": True}),
    (None, BYTE_LEVEL | {"use_regex": False}),
    (
        None,
        {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]},
    ),
]


def awkward_text(generator, pieces):
    return "".join(generator.choices(AWKWARD, k=pieces))


@functools.cache
def trained(is_byte_level):
    """Some of its merges reach across spaces."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet, first = pre_tokenizers.ByteLevel.alphabet(), ADDED[:4]
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", MARK)
        alphabet, first = [], first + [f"<0x{byte:02X}>" for byte in range(256)]
    lines = (ROOT / "docs/configuration.md").read_text().splitlines()[:80] + [
        "中文 \n\n  12 \u00e9\u00c5"
    ] * 20
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=700, special_tokens=first, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer.to_str()


def random_main_file(generator, is_byte_level, added):
    main = json.loads(trained(is_byte_level))
    model = main["model"]
    main["normalizer"], main["pre_tokenizer"] = generator.choice(OF_BYTES if is_byte_level else OF_CHARACTERS)
    main["added_tokens"] = added
    if not is_byte_level:
        model["byte_fallback"] = generator.random() < 0.7
        model["fuse_unk"] = generator.random() < 0.5
        model["unk_token"] = generator.choice(["<unk>", "<unk>", None])
        if generator.random() < 0.2:
            model["vocab"]["<lost>"] = model["vocab"].pop("<0xF0>")
    if generator.random() < 0.5:
        text = {"Sequence": {"id": "A", "type_id": 0}}
        main["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        }
    if generator.random() < 0.2:
        main["truncation"] = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    return main


def random_files(generator):
    def token(content):
        return {"content": content} | {flag: generator.random() < 0.3 for flag in FLAGS}

    def some(options):
        return {key: generator.choice(values) for key, values in options.items() if generator.random() < 0.4}

    is_byte_level = generator.random() < 0.35
    contents = generator.sample(ADDED, generator.randrange(8))
    added = [token(text) | {"id": 700 + i} for i, text in enumerate(contents)]
    for entry in added:  # `tokenizers` panics where a token of white space strips what another has taken
        entry["lstrip"] &= bool(entry["content"].strip())
    main = random_main_file(generator, is_byte_level, added)
    own = ["GPT2Tokenizer", "Qwen2TokenizerFast", "GPTNeoXTokenizer"]
    own = own if is_byte_level else ["LlamaTokenizer", "LlamaTokenizerFast", "GemmaTokenizer"]
    roles = {
        "bos_token": ["<s>", None],
        "eos_token": ["</s>", "<|im_end|>"],
        "pad_token": ["<mask>", "<pad>"],
    }
    switches = ["add_prefix_space", "legacy", "add_bos_token", "add_eos_token", "split_special_tokens"]
    settings = some(roles | dict.fromkeys(switches, (True, False)))
    settings |= some({"additional_special_tokens": [["[INST]", "<new>"]], "image_token": ["<s>x"]})
    settings["tokenizer_class"] = generator.choice([*own, "PreTrainedTokenizerFast"])
    if generator.random() < 0.5:
        described = generator.sample(ADDED[:7], 4)
        settings["added_tokens_decoder"] = {str(703 - i): token(text) for i, text in enumerate(described)}
    types = ["llama", "mistral", "phi3", *(["qwen2", "qwen3", "gpt2"] if is_byte_level else ["gemma3_text"])]
    old_roles = {
        "eos_token": [token("</s>")],
        "mask_token": ["<mask>"],
        "additional_special_tokens": [["ale"]],
    }
    files = {"tokenizer.json": main, "tokenizer_config.json": settings} | some(
        {
            "config.json": [{"model_type": name} for name in types],
            "special_tokens_map.json": [some(old_roles)],
            "added_tokens.json": [{"<|im_end|>": 720, "rank": 721}],
        }
    )
    if is_byte_level and settings["tokenizer_class"] in own[:2] and generator.random() < 0.3:
        files.pop("config.json", None)
        settings.pop("add_eos_token", None)
        files["vocab.json"] = files.pop("tokenizer.json")["model"]["vocab"]
        files["merges.txt"] = "".join(f"{left} {right}\n" for left, right in main["model"]["merges"])
    if "qwen" in str([settings, files.get("config.json")]).lower():
        settings.pop("add_prefix_space", None)  # a space before every word, which is refused
    return files


class Tokenizers(Case):
    def save(self, files):
        folder = self.folder / "tokenizer"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return folder

    def assert_same_ids(self, folder, texts, reference=None):
        reference = reference or transformers.AutoTokenizer.from_pretrained(folder)
        for i, text in enumerate(texts):
            (self.folder / f"{i}.txt").write_text(text)
        names = [f"{i}.txt" for i in range(len(texts))]
        self.mpdist("tokenize", folder, *names, "-o", "ids.npy", "--force", "--no-separator")
        ids = read_npy(self.folder / "ids.npy")
        expected = [id for text in texts for id in reference(text).input_ids]
        at = len(os.path.commonprefix([ids, expected]))
        around = slice(max(at - 4, 0), at + 4)
        self.assertEqual(ids[around], expected[around], reference.convert_ids_to_tokens(expected[around]))

    def test_random_folders_give_transformers_ids(self):
        for seed in range(int(os.environ.get("MPDIST_TOKENIZER_TRIALS", "60"))):
            generator = random.Random(seed)
            folder = self.save(random_files(generator))
            # Every sixth has a text that is long enough to be cut many times.
            sizes = [1, 2, 3, 5, 8, 13, 2000 if seed % 6 else 60000]
            with self.subTest(seed=seed):
                self.assert_same_ids(folder, [awkward_text(generator, size) for size in sizes])

    def test_a_runs_copy_gives_the_ids_that_the_tokenizer_gave_beside_its_model(self):
        """Beside a Mistral, a LlamaTokenizer is taken as its file has it, with a second space in front."""
        main = json.loads(trained(False))
        main["model"]["byte_fallback"] = True
        main["normalizer"] = OF_CHARACTERS[0][0]
        settings = {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>"}
        folder = self.save(
            {
                "tokenizer.json": main,
                "tokenizer_config.json": settings,
                "config.json": {"model_type": "mistral"},
            }
        )
        reference = transformers.AutoTokenizer.from_pretrained(folder)
        self.train("data.tokenizer=tokenizer", "train.steps=1")
        self.mpdist("export", "run", "out")
        text = " the</s>rank"
        self.assert_same_ids("run/tokenizer", [text], reference)
        self.assertEqual(
            transformers.AutoTokenizer.from_pretrained(self.folder / "out")(text).input_ids,
            reference(text).input_ids,
        )
