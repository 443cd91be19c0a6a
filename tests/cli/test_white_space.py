r"""A tokenizer's \s and \S mean Unicode's White_Space, wherever they stand in a pattern and on any PCRE2."""

import json

from support import Case, main, read_npy

WHITE_SPACE = {*range(0x9, 0xE), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)}
WHITE_SPACE |= {0x2028, 0x2029, 0x202F, 0x205F, 0x3000}
POINTS = [point for point in [*range(1, 0x3100), 0xFEFF, 0x1F600, 0x10FFFF] if point != ord("x")]
OTHERS = set(POINTS) - WHITE_SPACE
DIGITS = set(b"0123456789")


def byte_level_alphabet():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    rest = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + rest.index(byte)) for byte in range(256)]


class WhiteSpace(Case):
    def matches(self, pattern):
        """The points that match: only those stay in one piece with the x before them, and merge."""
        alphabet = byte_level_alphabet()
        tokens = alphabet + ["x" + letter for letter in alphabet]
        stages = [
            {"type": "Split", "pattern": {"Regex": f"x(?:{pattern})|x"}, "behavior": "Isolated"},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]
        model = {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [["x", letter] for letter in alphabet],
        }
        (self.folder / "tokenizer.json").write_text(
            json.dumps({"model": model, "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages}})
        )
        (self.folder / "all.txt").write_bytes("".join("x" + chr(point) for point in POINTS).encode())
        self.mpdist("tokenize", "tokenizer.json", "all.txt", "-o", "ids.npy", "--no-separator", "--force")
        starts = [token for token in read_npy(self.folder / "ids.npy") if token == ord("x") or token >= 256]
        return {point for point, token in zip(POINTS, starts, strict=True) if token >= 256}

    def test_alone_and_in_classes(self):
        for pattern, expected in {
            r"\s": WHITE_SPACE,
            r"\S": OTHERS,
            r"[\s]": WHITE_SPACE,
            r"[^\s]": OTHERS,
            r"[\S]": OTHERS,
            r"[^\S\n]": WHITE_SPACE - {10},
            r"(?i:[^\S])": WHITE_SPACE,
            r"[0-9]|\s": WHITE_SPACE | DIGITS,
            r"[\s-]": WHITE_SPACE | set(b"-"),
            r"[]\s]": WHITE_SPACE | set(b"]"),
            r"[^]\s]": OTHERS - set(b"]"),
            r"[\]\s]": WHITE_SPACE | set(b"]"),
            r"\[|\s": WHITE_SPACE | set(b"["),
            r"[\\s]": set(rb"\s"),
            r"[[:cntrl:]\s]": WHITE_SPACE | {*range(1, 0x20), *range(0x7F, 0xA0)},
        }.items():
            self.assertEqual(self.matches(pattern), expected, pattern)


if __name__ == "__main__":
    main()
