"""Varied conversations, and the comparison of one chat template with transformers' apply_chat_template."""

import json
import re
import subprocess

import tokenizers
import transformers
from support import BIN, ROOT

# A word like u1x or a2x tells who said it: the user, the system or a tool, or else the assistant. w is a
# reply of weight 0.
SAID = re.compile(r"[ustaw]\dx")
MARKS = re.compile(r"<[^\s<>'\"{}+~]{1,40}>|\[/?[A-Z_]{3,}\]|\[e~\[")
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'The weather in a city: "now" & <later>, in °C. s8x',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its name"},
                "unit": {"type": "string", "enum": ["C", "F"], "description": "The scale", "default": "C"},
                "days": {"type": "array", "items": {"type": "integer"}, "description": "Which days"},
                "area": {"type": "object", "properties": {"km": {"type": "number"}}, "description": "Around"},
            },
            "required": ["city"],
        },
    },
}
CLOCK = {
    "type": "function",
    "function": {"name": "clock", "description": "s9x", "parameters": {"type": "object", "properties": {}}},
}


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def reply(content, **more):
    return {"role": "assistant", "content": content, **more}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(number, spell=dict):
    arguments = {
        "city": f"a{number}x Zürich's",
        "days": [1, 2],
        "area": {"km": 2.5},
        "fast": True,
        "no": None,
    }
    function = {"name": "weather", "arguments": spell(arguments)}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number):
    content = f'{{"t{number}x": 21}}'
    return {"role": "tool", "tool_call_id": f"call0000{number}", "name": "weather", "content": content}


def with_tools(*messages):
    return {"messages": messages, "tools": [WEATHER, CLOCK]}


Q1, A1, Q2, A2 = user("u1x What is 12 + 3?"), reply("a1x 15."), user("u2x And?"), reply("a2x Done")
CONVERSATIONS = {
    "pair": {"messages": [Q1, A1]},
    "system": {"messages": [system("s1x Use \\boxed{}."), Q1, A1, Q2, A2]},
    "blanks": {
        "messages": [system(" s1x\n"), user("\n u1x Né 😀\u3000"), reply("\n a1x\r\n\n中文 \n"), Q2, A2]
    },
    "empty": {"messages": [system(""), user(""), reply(""), Q2, A2]},
    "markup": {"messages": [user("u1x {{ 1 }} <b>&'\"\\n {%"), reply('a1x ```\n{"a": [1]}\n```')]},
    "same words": {"messages": [user("Yes"), reply("Yes"), user("Yes"), A2]},
    "ends with a question": {"messages": [Q1, A1, Q2]},
    "two of each": {"messages": [Q1, Q2, A1, A2]},
    "greeting": {"messages": [A1, Q2, A2]},
    "late system": {"messages": [Q1, A1, system("s2x"), Q2, A2]},
    "weight": {"messages": [Q1, reply("w1x wrong", weight=0), Q2, reply("a2x", weight=1)]},
    "reasoning": {
        "messages": [Q1, reply("a1x", reasoning_content="a3x so"), Q2, reply("a2x", reasoning_content="a4x")]
    },
    "thinking": {"messages": [Q1, reply("a1x", thinking="a3x so"), Q2, reply("a2x", thinking="a4x")]},
    "think tags": {
        "messages": [Q1, reply("<think>\na3x\n</think>\n\na1x"), Q2, reply("<think>a4x</think>a2x")]
    },
    "no thinking": {"messages": [Q1, A1, Q2, A2], "enable_thinking": False},
    "parts": {
        "messages": [
            system(parts("s1x")),
            user(parts("u1x", " u3x")),
            reply(parts("a1x", " a3x")),
            user(parts("u2x")),
            reply(parts("a2x")),
        ]
    },
    "unused tools": with_tools(system("s1x"), Q1, A1),
    "call": with_tools(Q1, reply("", tool_calls=[call(5)])),
    "call and result": with_tools(Q1, reply("", tool_calls=[call(5)]), result(5), A1, Q2, A2),
    "null content": with_tools(Q1, reply(None, tool_calls=[call(5)]), result(5), A1),
    "no content": with_tools(Q1, {"role": "assistant", "tool_calls": [call(5)]}, result(5), A1),
    "arguments as text": with_tools(Q1, reply("", tool_calls=[call(5, json.dumps)]), result(5), A1),
    "two calls": with_tools(
        Q1, reply("a7x", reasoning_content="a8x", tool_calls=[call(5), call(6)]), result(5), result(6), A1
    ),
    "prompt": {"messages": [Q1], "add_generation_prompt": True},
    "later prompt": with_tools(system("s1x"), Q1, A1, Q2) | {"add_generation_prompt": True},
}


def train_tokenizer():
    """Some of its tokens reach across spaces and line ends, and so across the start of a reply."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([(ROOT / "docs/data.md").read_text(), " a u\n\n" * 99], trainer)
    return tokenizer.to_str()


def make_tokenizer(trained, template):
    """The template's marks are its special tokens, as they are in its model's own tokenizer."""
    tokenizer = tokenizers.Tokenizer.from_str(trained)
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", *MARKS.findall(template)}))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def encode(folder, template="auto"):
    """For each conversation, mpdist's ids with the targets negative, or the message of its refusal."""
    (folder / "conversations.json").write_text(json.dumps(list(CONVERSATIONS.values())))
    job = subprocess.run(
        [BIN / "encode_chats", folder, template, folder / "conversations.json"],
        capture_output=True,
        text=True,
    )
    assert job.returncode in (0, 2), job.stderr
    lines = [job.stderr] * len(CONVERSATIONS) if job.returncode else map(json.loads, job.stdout.splitlines())
    return dict(zip(CONVERSATIONS, lines, strict=True))


def apply(tokenizer, conversation):
    """What transformers gives, or None if it fails."""
    rest = {key: value for key, value in conversation.items() if key != "messages"}
    has_marks = bool(re.search(r"\{%-?\s*generation\s*-?%\}", tokenizer.chat_template))
    try:
        return tokenizer.apply_chat_template(
            list(conversation["messages"]), return_dict=True, return_assistant_tokens_mask=has_marks, **rest
        )
    except Exception:  # a template may raise anything
        return None


def plainest(conversation):
    """What mpdist tries once the template has failed."""
    conversation = json.loads(json.dumps(conversation))
    for message in conversation["messages"]:
        if not isinstance(message.get("content"), str):
            message["content"] = "".join(part["text"] for part in message.get("content") or [])
        for function in (each["function"] for each in message.get("tool_calls", [])):
            if isinstance(function["arguments"], str):
                function["arguments"] = json.loads(function["arguments"])
    return conversation


def find_fault(tokenizer, conversation, own, theirs):
    """What is wrong with ids that mpdist gave, or None."""
    ids = [~id if id < 0 else id for id in own]
    unprompted = conversation | {"add_generation_prompt": False}
    if conversation.get("add_generation_prompt") and theirs == apply(tokenizer, unprompted):
        ids = ids[: len(theirs["input_ids"])]  # mpdist opens the reply itself, and says so
    if ids != theirs["input_ids"]:
        return f"other ids: {tokenizer.decode(ids)!r}"
    learned = tokenizer.decode([~id for id in own if id < 0])
    said = sorted(SAID.findall(tokenizer.decode(ids)))
    wanted = [] if conversation.get("add_generation_prompt") else [word for word in said if word[0] == "a"]
    marked = theirs.get("assistant_masks")
    if marked and wanted and "weight" not in json.dumps(conversation):
        # The template's author has said what is learned. Only an end token may be added to that.
        more = [id for id, is_marked in zip(own, marked, strict=True) if (id < 0) != is_marked]
        # transformers leaves out all but the first token of a reply's last character.
        more = [id for id in more if id >= 0 or tokenizer.decode(~id) != "\ufffd"]
        if any(id >= 0 or (tokenizer.decode(~id).strip() and ~id < tokenizer.vocab_size) for id in more):
            return f"not the marked targets: {learned!r}"
    elif sorted(SAID.findall(learned)) != wanted:
        return f"other targets: {learned!r}"
    return None


def compare(tokenizer, folder, template="auto"):
    """The conversations that transformers renders, and the refused and the wrong, with the reason."""
    rendered, refused, wrong = [], {}, {}
    encoded = encode(folder, template)
    for name, own in encoded.items():
        theirs = apply(tokenizer, CONVERSATIONS[name])
        if theirs is not None:
            rendered.append(name)
        if isinstance(own, str):
            refused |= {name: own} if theirs else {}
            continue
        conversation = CONVERSATIONS[name] if theirs else plainest(CONVERSATIONS[name])
        theirs = theirs or apply(tokenizer, conversation)
        if (
            fault := find_fault(tokenizer, conversation, own, theirs)
            if theirs
            else "transformers fails on it"
        ):
            wrong[name] = fault
    # A default system message has no word that tells who said it. These two have the same replies.
    pair = [encoded["greeting"], encoded["system"]]
    if not any(isinstance(own, str) for own in pair):
        opened, asked = (tokenizer.decode([~id for id in own if id < 0]) for own in pair)
        if opened.split() != asked.split():
            wrong["greeting"] = f"other targets: {opened!r}, not {asked!r}"
    return rendered, refused, wrong
