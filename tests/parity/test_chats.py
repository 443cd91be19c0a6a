"""Chat templates against transformers' apply_chat_template. real_chats.py has the published ones."""

import chats
import transformers
from support import GPT2, Case

TURN = "{{ '<|im_start|>' ~ m.role ~ '\\n' }}"
PROMPT = "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
TEXT = "{% if m.content is string %}{{ m.content }}{% elif m.content %}"
TEXT += "{{ m.content | map(attribute='text') | join }}{% endif %}"
CALLS = "{% for call in m.tool_calls | default([]) %}{{ call.function | tojson }}{% endfor %}"
TEMPLATES = {
    "plain": "{% for m in messages %}" + TURN + TEXT + CALLS + "<|im_end|>\n{% endfor %}" + PROMPT,
    "default system in the loop": "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    + "<|im_start|>system\n{{ 'Be brief. ' * 20 }}<|im_end|>\n{% endif %}"
    + (TURN + TEXT + CALLS)
    + "<|im_end|>\n{% endfor %}"
    + PROMPT,
    "marked": "{% for m in messages %}"
    + TURN
    + "{% if m.role == 'assistant' %}{% generation %}"
    + (TEXT + CALLS)
    + "<|im_end|>{% endgeneration %}{% else %}"
    + TEXT
    + "<|im_end|>{% endif %}{% endfor %}"
    + PROMPT,
    "forgets earlier reasoning": "{% set last = namespace(question=0) %}{% for m in messages %}"
    "{% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}{% endfor %}"
    "{{ tools | tojson(indent=2) if tools }}{% for m in messages %}"
    + TURN
    + "{% if m.reasoning_content and loop.index0 > last.question %}<think>{{ m.reasoning_content }}</think>"
    + "{% endif %}"
    + (TEXT + CALLS)
    + "<|im_end|>\n{% endfor %}"
    + PROMPT,
}


class Templates(Case):
    def assert_agree(self, tokenizer, folder):
        rendered, refused, wrong = chats.compare(tokenizer, folder)
        self.assertEqual((rendered, refused, wrong), (list(chats.CONVERSATIONS), {}, {}))

    def test_ids_and_targets(self):
        trained = chats.train_tokenizer()
        for name, template in TEMPLATES.items():
            with self.subTest(name):
                tokenizer = chats.make_tokenizer(trained, template)
                tokenizer.save_pretrained(self.folder / name)
                self.assert_agree(tokenizer, self.folder / name)

    def test_an_export_carries_the_built_in_format_that_it_learned(self):
        chats.make_tokenizer(chats.train_tokenizer(), "").save_pretrained(self.folder / "bpe")
        (self.folder / "pairs.jsonl").write_text('{"prompt": "q", "response": "r"}\n')
        self.configure(GPT2, data={"train": "pairs.jsonl", "tokenizer": "bpe"}, train={"steps": 1})
        for name, end in (("chatml", "<|im_end|>"), ("llama3", "<|eot_id|>")):
            with self.subTest(name):
                self.train(f"data.template={name}", "model.context=64", run=name)
                self.mpdist("export", name, f"{name}-model")
                folder = self.folder / f"{name}-model"
                tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
                self.assert_agree(tokenizer, folder)
                ends = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
                self.assertIn(tokenizer.encode(end, add_special_tokens=False)[0], ends)
