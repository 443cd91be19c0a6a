"""Conversations: the template, the targets, and the format that a run and its export carry."""

import csv
import io
import json
import shutil

import columnar
from support import LLAMA, main, read_npy
from test_text import WithTokenizer

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
BRIEF = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|im_end|>{% endfor %}"
BRIEF += "{{ 'a:' if add_generation_prompt }}"
CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


PAIR = [turn("user", "q"), turn("assistant", "r")]
PAIR_AS_CHATML = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n[[r<|im_end|>]]\n"


class Chats(WithTokenizer):
    def setUp(self):
        super().setUp()
        self.configure(
            {**LLAMA, "context": 400}, data={"train": "chats.jsonl", "tokenizer": "bpe"}, train={"steps": 1}
        )
        self.records({"messages": PAIR})

    def records(self, *records):
        self.write("chats.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    def template(self, text, **settings):
        self.write("bpe/tokenizer_config.json", json.dumps({"chat_template": text, **settings}))

    def drop_marks(self):
        del self.tokenizer["added_tokens"][1:]
        self.write("bpe/tokenizer.json", json.dumps(self.tokenizer))

    def sample(self, *settings):
        """The first one, with its targets in [[ ]]. `self.said` is all the output."""
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        result = self.train(*settings)
        self.said = result.text
        shown = result.stdout.split("[[ ]]:\n")[1]
        return shown[
            : shown.index("\n\n", shown.rindex("]]")) + (shown[shown.rindex("]]") :][2:5] == "\n\n\n")
        ]

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def reply(self, model, *words):
        return self.mpdist("sample", model, "--chat", "--prompt", "q", "--temperature", 0, *words).stdout


class Formats(Chats):
    def test_conversations_without_a_template_get_chatml_unless_none_is_asked_for(self):
        self.assertEqual(self.sample(), PAIR_AS_CHATML)
        self.assertIn("conversations are written as chatml", self.said)
        self.assertEqual(self.sample("data.template=none"), "q[[r<|endoftext|>]]")

    def test_a_base_model_exports_the_format_that_it_learned_and_stops(self):
        self.train("data.train=text.txt", run="base")
        self.mpdist("export", "base", "plain")
        self.configure({"from": "plain"}, data={"train": "chats.jsonl"}, train={"steps": 60})
        self.train()
        self.mpdist("export", "run", "model")
        self.assertIn("<|im_start|>", (self.folder / "model/chat_template.jinja").read_text())
        self.assertEqual(self.read("model/generation_config.json")["eos_token_id"], [258, 260])
        self.assertEqual([self.reply("run"), self.reply("model")], ["r\n", "r\n"])
        self.assertFalse((self.folder / "plain/chat_template.jinja").exists())

    def test_marks_that_the_vocabulary_lacks_are_added_and_the_tables_grow(self):
        self.drop_marks()
        self.train("data.train=text.txt", run="base")
        self.configure(
            {"from": "base"}, data={"train": "chats.jsonl", "valid": "chats.jsonl"}, train={"steps": 60}
        )
        self.assertIn("<|im_end|> becomes the new token 260", self.train("run.stop_at=30").text)
        self.train()
        self.train(run="unbroken")
        self.assert_same_runs("run", "unbroken")
        self.mpdist("export", "run", "model")
        self.assertEqual(self.read("model/config.json")["vocab_size"], 261)
        self.assertIn(260, self.read("model/generation_config.json")["eos_token_id"])
        self.assertEqual(
            self.ids(self.write("a.txt", "<|im_end|>"), "--no-separator", tokenizer="model"), [260]
        )
        self.assertEqual(self.reply("model"), "r\n")
        for words in (["run"], ["test.yaml"], ["test.yaml", "data.tokenizer=bpe"], ["test.yaml", "model"]):
            self.assertEqual(self.json("eval", *words)["loss"], self.events("eval")[-1]["loss"], words)

    def test_a_model_without_its_tokenizer_is_not_tuned_on_bytes(self):
        self.train("data.train=text.txt", run="base")
        self.mpdist("export", "base", "plain")
        (self.folder / "plain/tokenizer.json").unlink()
        self.configure({"from": "plain"}, data={"train": "chats.jsonl"})
        self.refused("test.yaml", saying="has no tokenizer")

    def test_a_model_of_bytes_gets_the_marks_too(self):
        settings = ["data.tokenizer=null", "train.steps=60"]
        self.train(*settings, "run.stop_at=30", ranks=2)
        self.train(*settings, ranks=2)
        self.mpdist("export", "run", "model")
        self.assertEqual(self.read("model/config.json")["vocab_size"], 258)
        self.assertEqual([self.reply("run"), self.reply("model")], ["r\n", "r\n"])

    def test_a_file_is_the_template_and_the_run_keeps_its_copy(self):
        self.template(CHATML)
        settings = [
            f"data.template={self.write('own.jinja', BRIEF)}",
            "train.steps=60",
            "data.valid=chats.jsonl",
        ]
        self.assertIn("u:q<|im_end|>a:[[r<|im_end|>]]", self.train(*settings, run="unbroken").stdout)
        self.train(*settings, "run.stop_at=30")
        self.write("own.jinja", BRIEF.replace(":", "="))
        self.refused("test.yaml", *settings, saying="content differs")
        (self.folder / "own.jinja").unlink()
        self.train(*settings)
        self.assert_same_runs("run", "unbroken")
        self.assertEqual(self.json("eval", "test.yaml", *settings)["loss"], self.events("eval")[-1]["loss"])
        self.mpdist("export", "run", "model")
        self.assertEqual((self.folder / "model/chat_template.jinja").read_text(), BRIEF)
        self.assertEqual([self.reply("run"), self.reply("model")], ["r\n", "r\n"])
        self.refused("test.yaml", "run.dir=other", *settings, saying="own.jinja")
        self.refused("test.yaml", "data.template=chatmll", saying="chatmll.* is no format")

    def test_sample_takes_a_system_message_or_that_of_the_run(self):
        self.template(BRIEF)
        self.records({"messages": PAIR}, {"system": "y", "messages": [PAIR[0], turn("assistant", "z")]})
        self.train("data.system=x", "train.steps=150", "optimizer.lr=0.01")
        self.mpdist("export", "run", "model")
        for model in ("run", "model"):
            self.assertEqual([self.reply(model), self.reply(model, "--system", "y")], ["r\n", "z\n"])
        echo = self.write("echo.jinja", "{{ raise_exception(messages | map(attribute='content') | join) }}")
        self.refused("sample", "model", "--template", echo, "--prompt", "q", saying="it says: xq")

    def test_what_a_template_may_not_do_is_refused_with_its_line(self):
        cases = {
            "\n\n{% include 'text.txt' %}": "line 3: {% include %} is not supported",
            "{% macro f() %}\n{{ f() }}{% endmacro %}{{ f() }}": "line 2: .*500 levels",
            "{{ 'x' * 10**9 }}": "line 1: .*64 MiB",
            "\n{{ raise_exception('roles must alternate') }}": "chats.jsonl:1: .*line 2: .*must alternate",
        }
        for template, message in cases.items():
            self.template(template)
            self.refused("test.yaml", saying=message)


class Targets(Chats):
    def test_a_default_system_message_and_white_space_stay_as_the_template_writes_them(self):
        self.template("{{ '<|im_start|>system\\nUse \\\\boxed{}.<|im_end|>\\n' }}{# no trim #}" + CHATML)
        self.records({"messages": [turn("user", " q "), turn("assistant", "r \n")]})
        self.assertEqual(
            self.sample(),
            "<|im_start|>system\nUse \\boxed{}.<|im_end|>\n"
            "<|im_start|>user\n q <|im_end|>\n<|im_start|>assistant\n[[r \n<|im_end|>]]\n",
        )

    def test_start_and_end_tokens_in_a_record_are_not_doubled(self):
        self.records({"prompt": "q", "response": "r<|endoftext|>"})
        self.assertEqual(self.sample(), "q[[r<|endoftext|>]]")
        self.template("{{ bos_token }}" + CHATML, bos_token="<|endoftext|>")
        self.records({"prompt": "<|endoftext|>q", "response": "r<|im_end|>\n"})
        self.assertEqual(self.sample(), "<|endoftext|>" + PAIR_AS_CHATML)

    def test_a_reply_of_weight_0_is_no_target(self):
        self.template(BRIEF)
        self.records({"messages": [PAIR[0], turn("assistant", "w", weight=0), *PAIR]})
        self.assertEqual(self.sample(), "u:q<|im_end|>a:w<|im_end|>u:q<|im_end|>a:[[r<|im_end|>]]")

    def test_tools_system_reasoning_and_parts_reach_the_template(self):
        messages = [
            turn("user", [{"type": "text", "text": "q"}]),
            turn("assistant", None, reasoning_content="so", tool_calls=[CALL]),
            turn("tool", "2"),
            PAIR[1],
        ]
        self.records({"system": "s", "tools": [{"name": "f"}], "messages": messages})
        self.assertEqual(
            self.sample().replace("<|im_start|>", "^").replace("<|im_end|>", "$"),
            '^system\n<tools>\n{"name": "f"}\n</tools>$\n^system\ns$\n^user\nq$\n^assistant\n'
            '[[<think>\nso\n</think>\n\n<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>$]]\n'
            "^tool\n2$\n^assistant\n[[r$]]\n",
        )
        self.assertNotIn("does not read", self.said)
        self.template(BRIEF)
        self.assertEqual(self.sample().count("[["), 1)  # the call, which is now empty, is no target
        for field in ("tools", "tool_calls", "reasoning_content", "content in parts"):
            self.assertIn(f"does not read {field}, which is lost from 1 record", self.said)

    def test_a_template_that_fails_gets_the_plainest_form_of_the_messages(self):
        calls = "{% for c in m.tool_calls %}{{ c.function.arguments.items() | list }}{% endfor %}"
        self.template(BRIEF.replace("{{ m.content }}", "{{ m.content + '' }}" + calls))
        call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
        parts = [{"type": "text", "text": text} for text in "ab"]
        self.records({"messages": [turn("user", parts), turn("assistant", None, tool_calls=[call])]})
        self.assertEqual(self.sample(), "u:ab<|im_end|>a:[[[('x', 1)]<|im_end|>]]")
        self.records({"messages": [turn("user", [{"type": "image"}]), PAIR[1]]})
        self.refused("test.yaml", "run.dir=other", saying="chats.jsonl:1: part 1 of message 1")

    def test_a_record_sets_variables_of_the_template(self):
        self.template("{{ mood }} " + BRIEF)
        self.records({"messages": PAIR, "chat_template_kwargs": {"mood": "calm"}})
        self.assertEqual(self.sample(), "calm u:q<|im_end|>a:[[r<|im_end|>]]")

    def test_every_form_of_file_gives_the_same_sample(self):
        self.template(CHATML)
        table = io.StringIO()
        csv.writer(table).writerows([["messages"], [json.dumps(PAIR)]])
        shared = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "r"}]
        files = {
            "a.parquet": columnar.parquet({"messages": [PAIR]}),
            "a.arrow": columnar.arrow({"prompt": ["q"], "completion": ["r"]}),
            "a.csv": table.getvalue(),
            "alpaca.json": json.dumps([{"instruction": "q", "input": "", "output": "r"}]),
            "capitals.json": json.dumps([{"messages": [turn("User", "q"), turn("ASSISTANT", "r")]}]),
            "sharegpt.json": json.dumps([{"conversations": shared}]),
        }
        for name, content in files.items():
            self.assertEqual(self.sample(f"data.train={self.write(name, content)}"), PAIR_AS_CHATML, name)
        self.records({"log": {"turns": PAIR}, "who": "me"})
        self.assertEqual(
            self.sample("data.messages=log.turns", "data.system=Be {who}."),
            "<|im_start|>system\nBe me.<|im_end|>\n" + PAIR_AS_CHATML,
        )

    def test_a_long_conversation_is_cut_or_dropped(self):
        self.template(BRIEF)
        self.records({"messages": [PAIR[0], turn("assistant", "x" * 20)]}, {"messages": PAIR})
        self.assertEqual(self.sample("model.context=8"), "u:q<|im_end|>a:[[xxx]]")
        self.assertIn("1 of 2 samples in data.train were cut", self.said)
        self.assertEqual(
            self.sample("model.context=8", "data.too_long=drop"), "u:q<|im_end|>a:[[r<|im_end|>]]"
        )
        self.assertIn("1 of 2 records in data.train are left out", self.said)

    def test_a_null_response_is_left_out_and_many_are_an_error(self):
        good, null = {"prompt": "q", "response": "r"}, {"prompt": "q", "response": None}
        self.records(*[good] * 20, null, {"messages": [PAIR[0], turn("assistant", None)]})
        self.assertRegex(self.train().stderr, "left out 2 records .*chats.jsonl:21")
        self.assertEqual(len(read_npy(next(self.folder.glob("cache/tokens/*.dialogs.npy")))), 20 * 3)
        self.records(good, null)
        self.refused("test.yaml", "run.dir=other", saying="1 of 2 records .*chats.jsonl:2; that is too many")


if __name__ == "__main__":
    main()
