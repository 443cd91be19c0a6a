"""Control characters in what mpdist reads never reach the terminal."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import tty

from support import MPDIST, Case, main

HOSTILE = "a\x1b[2J\x07\r\x7f\x9bé"
ESCAPED = r"a\x1b[2J\x07\r\u007f\u009bé"
CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f]"


class Terminal(Case):
    def run_to(self, output, words):
        return subprocess.Popen(
            [MPDIST, *words], cwd=self.folder, env=self.environment, stdout=output, stderr=subprocess.STDOUT
        )

    def piped(self, *words, code=0):
        """Decoded strictly, and with line ends as they are."""
        job = self.run_to(subprocess.PIPE, words)
        text = job.communicate()[0].decode()
        self.assertEqual(job.returncode, code, text)
        return text

    def on_terminal(self, *words):
        reader, writer = pty.openpty()
        self.addCleanup(os.close, reader)
        tty.setraw(writer)
        job = self.run_to(writer, words)
        os.close(writer)
        data = b""
        with contextlib.suppress(OSError):  # how Linux reports that the writer has gone
            while chunk := os.read(reader, 4096):
                data += chunk
        self.assertEqual(job.wait(), 0, data)
        return data.decode()

    def assert_escaped(self, text, shown=ESCAPED):
        self.assertNotRegex(text, CONTROLS)
        self.assertIn(shown, text)

    def write_records(self, record):
        (self.folder / "records.jsonl").write_text((json.dumps(record) + "\n") * 40)

    def test_a_record(self):
        self.write_records({"prompt": HOSTILE, "response": "b"})
        self.assert_escaped(self.piped("test.yaml", "data.train=records.jsonl", "train.steps=1"))

    def test_a_preview(self):
        self.write_records({"prompt": HOSTILE, "response": "b"})
        (self.folder / "data").mkdir()
        shutil.move(self.folder / "records.jsonl", self.folder / "data/b\x1b.jsonl")
        words = ["preview", "test.yaml", "data.train=data"]
        self.assert_escaped(self.on_terminal(*words))
        self.assert_escaped(self.piped(*words), r"b\x1b.jsonl")
        self.assert_escaped(self.piped(*words, "--json"), r"\u007f\u009b")
        (self.folder / "t.csv").write_text("x,a\x1b,y\n" + "1,b\x07,c\x1b\n2,d,e\n" * 4)
        self.configure({"type": "mlp"}, data={"train": "t.csv", "target": "y"})
        self.assert_escaped(self.piped("preview", "test.yaml"), "a\\x1b: b\\x07\nlabel: c\\x1b")

    def test_a_fields_name(self):
        self.write_records({HOSTILE: "b"})
        self.assert_escaped(self.piped("test.yaml", "data.train=records.jsonl", code=2))

    def test_a_files_name(self):
        self.assert_escaped(self.piped(HOSTILE + ".yaml", code=2))
        self.assert_escaped(self.piped(b"not\xff\xc3utf8.yaml", code=2), r"not\xff\xc3utf8")

    def test_a_configs_key(self):
        self.configure(train={HOSTILE: 1})
        self.assert_escaped(self.piped("test.yaml", code=2))

    def test_a_runs_folder_in_results_and_the_report(self):
        self.train()
        shutil.move(self.folder / "run", self.folder / HOSTILE)
        self.assert_escaped(self.piped("inspect", HOSTILE))
        self.assert_escaped(self.piped("report", HOSTILE))
        self.assert_escaped((self.folder / HOSTILE / "report.html").read_bytes().decode())
        line = self.piped("inspect", HOSTILE, "--json")
        self.assertNotRegex(line, CONTROLS)
        self.assertIn(HOSTILE, json.loads(line)["path"])

    def test_sampled_text_is_escaped_for_a_terminal_alone(self):
        (self.folder / "text.txt").write_bytes(b"\x1b\x07" * 2000)
        self.train("train.steps=40", "optimizer.lr=0.01")
        words = ("sample", "run", "--prompt", "\x1b\x07\x1b", "--tokens", "3", "--temperature", "0")
        self.assertEqual(self.piped(*words), "\x1b\x07" * 3 + "\n")
        self.assertEqual(self.on_terminal(*words), r"\x1b\x07" * 3 + "\n")


if __name__ == "__main__":
    main()
