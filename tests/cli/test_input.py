"""Files as people type and save them, their limits, and odd names on their way through the launchers."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import struct

from support import GPT2, RESNET, ROOT, main, prose, write_npy
from test_text import CHATML, WithTokenizer

BOM = b"\xef\xbb\xbf"
TEXT_LIMIT = 256 << 20


def ways_to_save(text):
    windows = text.replace("\n", "\r\n")
    yield "bom and crlf", BOM + windows.encode()
    yield "blanks", ("\n" + text.replace("\n", " \t\n\n").rstrip()).encode()
    yield "utf-16", windows.encode("utf-16")
    yield "utf-32", windows.encode("utf-32")
    yield "utf-16 without its mark", text.encode("utf-16-be")


class Input(WithTokenizer):
    def setUp(self):
        super().setUp()
        self.configure({**GPT2, "layers": 1, "width": 8}, train={"steps": 2, "batch": 2}, eval={"samples": 2})

    def assert_any_way_gives_the_same(self, name, result, text=None, but=()):
        text = text or (self.folder / name).read_text()
        self.write(name, text)
        clean = result()
        for way, content in ways_to_save(text):
            if way not in but:
                self.write(name, content)
                self.assertEqual(result(), clean, f"{name}: {way}")
        self.write(name, text)
        return clean

    def sparse(self, name, size, start=b""):
        os.truncate(self.folder / self.write(name, start), size)
        return name


class Settings(Input):
    CLEAN = (
        "run:\n  device: cpu\n  threads: 1\nmodel:\n  type: mlp\n  sizes: [2, 2]\ndata:\n  train: synthetic\n"
        "train:\n  steps: 1\n  batch: 2\neval:\n  samples: 2\n"
    )

    def resolved(self, *settings):
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        self.train(*settings)
        return (self.folder / "run/config.yaml").read_text()

    def test_a_config_however_it_was_saved(self):
        self.assert_any_way_gives_the_same("test.yaml", self.resolved, self.CLEAN)

    def test_any_spelling_in_the_file_and_on_the_command_line(self):
        keys = ["optimizer.lr", "eval.every", "comm.wire", "train.recompute"]
        self.write("test.yaml", self.CLEAN)
        clean = self.resolved(*map("{}={}".format, keys, ["0.002", "2000", "fp16", "true"]))
        self.environment["LC_ALL"] = "de_DE.UTF-8"
        for values in (
            ["2e-3", "2_000", "FP16", "True"],
            ["2E-3", "2e3", "float16", "yes"],
            ['"0.002"', "'2000'", "half", "on"],
        ):
            self.write("test.yaml", self.CLEAN + "".join(map("{}: {}\n".format, keys, values)))
            self.assertEqual(self.resolved(), clean)
            self.write("test.yaml", self.CLEAN)
            self.assertEqual(self.resolved(*map("{}={}\r".format, keys, values)), clean)

    def test_slips_get_their_line(self):
        self.refused("test.yaml", "optimizer.lr=0,001", saying="command line: optimizer.lr.*no commas")
        self.refused("test.yaml", "run.dir=~ann/run", saying="only ~/")
        for slip, message in {"  lr: 0,001": "no commas", "\tlr: 1": "a tab in the indentation"}.items():
            for encoding in ("utf-8", "utf-16"):
                self.write("test.yaml", f"{self.CLEAN}optimizer:\n{slip}\n".encode(encoding))
                self.refused("test.yaml", saying=f"line 15: .*{message}")

    def test_paths_from_home_with_spaces_and_accents(self):
        home = self.folder / "José's [home]"
        home.mkdir()
        shutil.copy(self.folder / "text.txt", home / "été 1.txt")
        self.environment["HOME"] = str(home)
        self.train(run="clean")
        self.train("data.train=~/été *.txt", run="~/my run")
        self.assert_same_runs("clean", home / "my run")
        self.environment["HOME"] = str(self.folder)
        self.assertEqual(self.ids("~/*.txt"), self.ids("text.txt"))


class Records(Input):
    def test_joined_files_keep_their_marks(self):
        joined = self.write("a.jsonl", (BOM + b'{"text": "a"}\r\n') * 2)
        self.assertEqual(self.ids(joined), [*b"a", self.END] * 2)

    def test_a_long_integer_keeps_its_digits_and_leaves_the_others_alone(self):
        record = {"id": -(2**64), "prompt": f'\\"{2**70}', "a": 2**100, "b": 42}
        self.write("a.jsonl", f"{json.dumps(record)}\n" * 4)
        output = self.train("data.train=a.jsonl", "data.response={a} {b}", "model.context=64").stdout
        self.assertIn(f'\\"{2**70}[[{2**100} 42', output)

    def test_a_suggested_command_quotes_its_path(self):
        name = self.write("it's $(a).pdf", b"%PDF-")
        message = self.mpdist("tokenize", "bpe", name, "-o", "o.npy", code=2).stderr
        self.assertIn("""pdftotext 'it'\\''s $(a).pdf'""", message)


def zstd(data):
    """One frame of one stored block, without a checksum: Python before 3.14 has no Zstandard."""
    return b"\x28\xb5\x2f\xfd\0\x38" + (len(data) << 3 | 1).to_bytes(3, "little") + data


class Compressed(Input):
    WAYS = (("gz", gzip.compress), ("zst", zstd), ("xz", lzma.compress), ("bz2", bz2.compress))

    def test_joined_members_are_read_whole(self):
        # A block of the reader ends inside one of the surrogate pairs.
        text = ("😀" * 20000).encode("utf-16")
        records = b'{"text": "a"}\n{"text": "b"}\n'
        for ending, pack in self.WAYS:
            names = [
                self.write(f"a.txt.{ending}", pack(text[:999]) + pack(text[999:])),
                self.write(f"empty.txt.{ending}", pack(b"")),
                self.write(f"a.JSONL.{ending}", pack(records[:20]) + pack(records[20:])),
            ]
            self.assertEqual(
                bytes(self.ids(*names, "--no-separator")), ("😀" * 20000 + "ab").encode(), ending
            )

    def test_damage_is_refused_by_name(self):
        text = prose(300).encode()
        cases = [(ending, pack(text)[:cut]) for ending, pack in self.WAYS for cut in (8, -1)]
        cases.append(("gz", gzip.compress(b"a" * 65536)[:-5]))  # the cut falls where the reader's block ends
        # Only its checksum gives away a changed byte of a stored block.
        cases.append(("gz", gzip.compress(text, 0).replace(b"rank", b"tank", 1)))
        cases.append(("bz2", bz2.compress(text) + b"X" + bz2.compress(text)[1:]))
        for ending, pack in self.WAYS[2:]:
            changed = bytearray(pack(text))
            changed[len(changed) // 2] ^= 4
            cases.append((ending, bytes(changed)))
        for ending, content in cases:
            name = self.write(f"bad.txt.{ending}", content)
            self.refused("tokenize", "bpe", name, "-o", "o.npy", saying=f"{name}.*cut off or damaged")

    def test_idx_arrays_train_as_the_plain_ones(self):
        self.configure(RESNET, train={"steps": 1, "batch": 2}, eval={"samples": 2})
        images = b"\0\0\x08\3" + struct.pack(">3I", 30, 8, 8) + prose(999).encode()[: 30 * 64]
        labels = b"\0\0\x08\1" + struct.pack(">I", 30) + bytes([0, 1, 2] * 10)
        for ending, pack in [("plain", bytes), *self.WAYS]:
            x, y = self.write(f"x.{ending}", pack(images)), self.write(f"y.{ending}", pack(labels))
            self.train(f"data.train={x}", f"data.train_targets={y}", run=ending)
            self.assertEqual(self.column("loss", ending), self.column("loss", "plain"))


class Arguments(Input):
    def get(self, key, *words):
        return self.mpdist("keys", *words, "--get", key).stdout

    def test_a_script_gets_a_setting_without_data_or_mpi(self):
        self.environment |= {"OMPI_COMM_WORLD_SIZE": "2", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}
        self.assertEqual(self.get("run.dir", "test.yaml", "data.train=absent"), f"{self.folder}/run\n")
        self.assertEqual(self.get("train.batch", "test.yaml"), "2\n")
        self.assertEqual(self.get("optimizer.lr", "test.yaml", "optimizer.lr=2E-3"), "0.002\n")
        self.assertEqual(self.get("run.device", "run.device=CPU"), "cpu\n")
        self.assertEqual(self.get("data.valid"), "\n")
        self.refused("keys", "--get=run.dri", saying="the nearest is run.dir")
        self.refused("keys", "--get", "run.dir", "test.yaml", "train.batch=x", saying="train.batch")

    def test_flags_are_spelled_out_and_may_stand_anywhere(self):
        self.environment["POSIXLY_CORRECT"] = "1"
        self.write("-a.txt", "a")
        self.mpdist("tokenize", "--force", "bpe", "-o=a.npy", "--shard-tokens", "1_000", "--", "-a.txt")
        self.assertTrue((self.folder / "a.npy").exists())
        for word, message in {
            "--forc": "unknown option --forc;",
            "-force": "unknown option -force;",
            "--o": "unknown option --o;",
            "--force=no": "--force takes no value",
            "-o": "-o needs a value",
            "--shard-tokens=0": "--shard-tokens: 0 is not between",
            "--shard-tokens=0x10": "is not a whole number",
            "--run.seed=1": "written without dashes",
        }.items():
            self.refused("tokenize", "bpe", "text.txt", word, saying=message)


class Tokenizers(Input):
    def test_their_files_however_they_were_saved(self):
        self.write("a.txt", "the oath")
        ids = [257, *b" oa", 256, self.END]
        text = json.dumps(self.tokenizer, indent=1, ensure_ascii=False)
        self.assertEqual(
            self.assert_any_way_gives_the_same("bpe/tokenizer.json", lambda: self.ids("a.txt"), text), ids
        )
        (self.folder / "bpe/tokenizer.json").unlink()
        self.write(
            "bpe/vocab.json", json.dumps(self.tokenizer["model"]["vocab"] | {"<|endoftext|>": self.END})
        )
        for text in ("#version: 0.2\nt h\nth e\n", "t h\nth e\n"):
            self.assertEqual(
                self.assert_any_way_gives_the_same("bpe/merges.txt", lambda: self.ids("a.txt"), text), ids
            )
        for text, message in {
            "t h\n\0th e": "merges.txt:2: a zero byte",
            "t h\n\nth\te": "merges.txt:3: .*two tokens",
            "": "merges.txt is empty",
            "version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
        }.items():
            self.write("bpe/merges.txt", text)
            self.refused("tokenize", "bpe", "a.txt", "-o", "o.npy", saying=message)

    def test_a_chat_template_with_windows_line_ends(self):
        def first_sample():
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            output = self.train("data.train=a.jsonl", "data.tokenizer=bpe", "model.context=64").stdout
            return output[output.index("<|im_start|>") : output.rindex("]]")]

        self.write("a.jsonl", '{"prompt": "a", "response": "b"}\n' * 4)
        self.write("bpe/tokenizer_config.json", "{}")
        template = "<|im_start|>system\nBe brief.<|im_end|>\n" + CHATML
        sample = self.assert_any_way_gives_the_same(
            "bpe/chat_template.jinja", first_sample, template, but=["blanks"]
        )
        self.assertIn("system\nBe brief.<|im_end|>", sample)

    def test_quoted_flags_and_ids_are_refused(self):
        words = ["tokenize", "bpe", "text.txt", "-o", "o.npy"]
        self.write("bpe/generation_config.json", '{"eos_token_id": ["260"]}')
        self.refused(*words, saying="eos_token_id .* not a whole number")
        self.tokenizer["pre_tokenizer"]["add_prefix_space"] = "true"
        self.write("bpe/tokenizer.json", json.dumps(self.tokenizer))
        self.refused(*words, saying="add_prefix_space is not true or false")


class Models(Input):
    INDEX = "model/model.safetensors.index.json"

    def setUp(self):
        super().setUp()
        self.train()
        self.mpdist("export", "run", "model")

    def test_config_and_index_however_they_were_saved(self):
        (self.folder / "model/model.safetensors").rename(self.folder / "model/part")
        self.write(self.INDEX, json.dumps({"weight_map": {"any": "part"}}, indent=1))
        for name in ("model/config.json", self.INDEX):
            self.assert_any_way_gives_the_same(name, lambda: self.json("inspect", "model"))

    def test_no_name_leads_out_of_its_folder(self):
        cached = self.folder / "hub/models--a--b"
        shutil.copytree(self.folder / "model", cached / "snapshots/1")
        (cached / "refs").mkdir()
        self.environment["HF_HUB_CACHE"] = str(cached.parent)
        self.assert_any_way_gives_the_same(
            cached / "refs/main", lambda: self.json("inspect", "a/b"), "1\n", but=["blanks"]
        )
        self.write(cached / "refs/main", "../../../model")
        self.refused("inspect", "a/b", saying="not the name of a snapshot")
        (self.folder / "model/model.safetensors").rename(self.folder / "outside")
        for name in ("../outside", str(self.folder / "outside"), ".."):
            self.write(self.INDEX, json.dumps({"weight_map": {"any": name}}))
            self.refused("inspect", "model", saying="not a file of this folder")

    def test_a_manifest_that_was_saved_again_says_so(self):
        manifest = self.checkpoint() / "manifest.json"
        for way, content in ways_to_save(manifest.read_text()):
            self.write(manifest, content)
            self.refused(
                "inspect", manifest.parent, saying="white space" if way == "blanks" else "saved again"
            )

    def test_sizes_are_checked_before_they_are_trusted(self):
        for length, message in {2**63: "at most 100 MB", 10**7: "cut off .* inside its header"}.items():
            self.write("model/model.safetensors", struct.pack("<Q", length) + b"{}")
            self.refused("inspect", "model", saying=message)
        self.write("model/config.json", '{"a": ' + "[" * 3000)
        self.refused("inspect", "model", saying="maximum parsing depth")
        self.sparse("model/config.json", TEXT_LIMIT + 1)
        self.refused("inspect", "model", saying="over the limit of 268,435,456 bytes")
        self.sparse(self.checkpoint() / "manifest.json", TEXT_LIMIT + 1)
        self.refused("inspect", self.checkpoint(), saying="over the limit of 256 MiB")


class Metrics(Input):
    NAME = "run/metrics.jsonl"

    def test_a_report_from_metrics_that_were_saved_again(self):
        self.train()
        wide = ["utf-16", "utf-32", "utf-16 without its mark"]
        self.assert_any_way_gives_the_same(self.NAME, lambda: self.mpdist("report", "run").text, but=wide)
        text = (self.folder / self.NAME).read_text()
        self.write(self.NAME, text.replace('"step": 2', '"step": "2"'))
        self.assertIn("warning: run/metrics.jsonl:2 is not", self.mpdist("report", "run").text)
        self.write(self.NAME, text.encode("utf-16"))
        self.refused("report", "run", saying="UTF-16")

    def test_a_resume_loses_none_of_them(self):
        self.train("run.stop_at=1")
        first = (self.folder / self.NAME).read_text().splitlines()[0]
        self.write(self.NAME, first.encode("utf-16"))
        self.refused("test.yaml", saying="UTF-16")
        self.write(self.NAME, first)
        self.train()
        self.assertEqual(self.column("step"), [1, 2])


class Headers(Input):
    def test_sizes_are_checked_against_the_file(self):
        write_npy(self.folder / "long.npy", "H", [2**40], [1] * 64)
        write_npy(self.folder / "wraps.npy", "H", [2**32, 2**32], [])
        self.sparse("header.npy", 1 << 20, b"\x93NUMPY\2\0" + struct.pack("<I", 1 << 19))
        self.sparse("shard.bin", 2048, struct.pack("<3i", 20240520, 1, 2**31 - 1))
        self.write("pair.bin", b"\1\0" * 64)
        self.write("pair.idx", b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 2**62, 2**62))
        for name, message in {
            "long.npy": "cut short",
            "wraps.npy": "impossible shape",
            "header.npy": "over the limit of 4096",
            "shard.bin": "cut short",
            "pair.bin": "cut short or damaged",
        }.items():
            self.refused("test.yaml", f"data.train={name}", "model.vocab=8", saying=message)
        self.configure(RESNET)
        for side, message in {28: "cut short", 2**32 - 1: "over the limit"}.items():
            self.write("images", b"\0\0\x08\3" + struct.pack(">3I", 60000, side, side))
            self.refused("test.yaml", "data.train=images", "data.train_targets=images", saying=message)

    def test_a_config_beyond_the_limits(self):
        self.refused(self.sparse("large.yaml", (16 << 20) + 1), saying="over the limit of 16,777,216 bytes")
        self.refused("test.yaml", "model.sizes=" + "[" * 9999, saying="limit of 8 levels")


class Launchers(Input):
    """mpirun, srun and scontrol are scripts that note their arguments. The first two start one rank here."""

    ODD = '-it\'s é "$(touch hit)"; `touch hit` 100%j, #1'
    STARTER = 'until case $1 in */launch/bind) ;; *) false ;; esac; do shift || exit; done; exec "$@"'

    def setUp(self):
        super().setUp()
        self.mock("mpirun", self.STARTER)
        self.mock("srun", self.STARTER)
        self.mock("scontrol", 'printf "JobState=RUNNING Reason=None\\n   Command=%s\\n" "$SUBMITTED"')
        self.environment |= {"PATH": f"{self.folder}/mocks:{os.environ['PATH']}", "HOME": str(self.folder)}
        self.launch = self.folder / self.ODD / "launch"
        shutil.copytree(ROOT / "launch", self.launch)
        self.config = f"./{self.ODD}/{self.ODD}.yaml"
        self.write(self.config, Settings.CLEAN)

    def tearDown(self):
        self.assertEqual(list(self.folder.rglob("hit")), [])

    def mock(self, name, script):
        (self.folder / "mocks").mkdir(exist_ok=True)
        self.write(f"mocks/{name}", f'#!/bin/sh\nprintf "%s\\n" "$@" >"$0.got"\n{script}\n')
        (self.folder / "mocks" / name).chmod(0o755)

    def got(self, name):
        return (self.folder / f"mocks/{name}.got").read_text().splitlines()

    def call(self, name, *words, code=0):
        return self.finish(self.start([self.launch / name, *words]), code)

    def slots(self, code=0):
        return self.call("run", "-n", 1, "--hosts=~/hosts", "--show-slots", "test.yaml", code=code).text

    def test_a_host_file_however_it_was_saved(self):
        text = "# 上海 rack\na slots=2\nann@b.invalid:4\nc\nc\n"
        slots = self.assert_any_way_gives_the_same("hosts", self.slots, text, but=["utf-32"])
        self.assertEqual(slots, "a 2\nann@b.invalid 4\nc 2\n")

    def test_only_plain_host_names_get_through(self):
        for name in (
            "a b",
            "a'b",
            "$(touch hit)",
            "a;b",
            "a%b",
            "a,b",
            "-oX",
            "a@-oX",
            "nœud",
            "a\0b",
            "a:0",
        ):
            self.write("hosts", f"good\n{name}\n")
            self.assertIn("hosts:2: expected HOST", self.slots(code=2))
        for content, message in {
            "a slots=1000000": "limit of 999999",
            "a" * 5000: "limit of 4096",
            "a\nb\n".encode("utf-16")[:-1]: "broken UTF-16",
        }.items():
            self.write("hosts", content)
            self.assertIn(message, self.slots(code=2))
        self.sparse("hosts", (16 << 20) + 1)
        self.assertIn("limit of 16 MiB", self.slots(code=2))
        self.assertFalse((self.folder / "mocks/mpirun.got").exists())

    def test_paths_reach_mpirun_as_they_are(self):
        hosts = self.write(f"{self.ODD}.txt", "a:1\nb:1\n")
        words = [self.config, f"run.dir={self.ODD}/run"]
        self.call("run", "--hosts", hosts, *words)
        self.assertEqual(self.got("mpirun")[-2:], words)
        self.assertIn("a:1,b:1", self.got("mpirun"))
        self.assertTrue((self.folder / self.ODD / "run/DONE").exists())
        self.assertIn("lone :", self.call("run", "-n", 2, self.config, ":", "touch", "hit", code=2).stderr)
        shutil.move(self.folder / "mocks", self.folder / "my mocks")
        self.environment["PATH"] = f"{self.folder}/my mocks:{os.environ['PATH']}"
        self.assertIn("without spaces", self.call("run", "--hosts", hosts, *words, code=2).stderr)

    def test_the_device_setting_decides_whether_gpus_count(self):
        self.mock("nvidia-smi", "echo 0, GPU-a, 0:1:0.0; echo 1, GPU-b, 0:2:0.0")
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
        for words, gpus in {
            (self.config,): 0,
            ("bench", "--steps", 2, self.config, "train.batch=4"): 0,
            (self.config, "run.device=auto"): 2,
            ("doctor", "run.device=CPU"): 0,
            ("doctor",): 2,
        }.items():
            self.assertEqual(self.call("bind", "--count-gpus", *words).text, f"0 {gpus}\n", words)

    def test_the_sweep_and_the_comparison_write_where_they_are_told(self):
        self.write("hosts", "a:1\r\n".encode("utf-16"))
        options = ["--hosts", "hosts", "--mode", "strong", "--steps", 1, "--warmup", 0]
        self.call("scale", *options, "-o", self.ODD, self.config)
        self.assertEqual(
            json.loads((self.folder / self.ODD / "scale.json").read_text())["arguments"], self.config
        )
        self.call("compare", "-n", 1, self.config, f"run.dir=~/{self.ODD}")
        self.assertTrue((self.folder / self.ODD / "report.html").exists())

    def test_slurm_finds_the_run_that_it_must_requeue(self):
        self.environment |= {
            "SLURM_JOB_ID": "7",
            "SLURM_MPI_TYPE": "pmix",
            "SUBMITTED": str(self.launch / "slurm.sbatch"),
        }
        shutil.copy(self.launch / "slurm.sbatch", self.folder / "spooled")
        rest = Settings.CLEAN[Settings.CLEAN.index("model:") :] + "run.device: cpu\nrun.time_limit: 1ms\n"
        for config in (
            rest,
            f"{rest}run.dir: ~/a, b # dir: c\n".replace("\n", "\r\n").encode("utf-16"),
            f"{rest}run:\n  dir: '{self.ODD.replace(chr(39), 2 * chr(39))}/b'\n",
            f'{rest}"run": {{"seed": 1, "dir": {json.dumps(self.ODD + "/c")}}}\n',
        ):
            self.write(self.config, config)
            self.finish(self.start([self.folder / "spooled", self.config, "train.steps=99"]))
            self.assertEqual(self.got("srun")[-2:], [self.config, "train.steps=99"])
            self.assertEqual(self.got("scontrol"), ["requeue", "7"], config)


if __name__ == "__main__":
    main()
