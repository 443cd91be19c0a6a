"""The deepest models that the keys allow get an answer, which planning in quadratic time would never give."""

from support import ENCODER, GPT2, LLAMA, LSTM, RESNET, Case, main

HUGE = {"layers": 10000, "width": 4096}


class DeepModels(Case):
    def test_every_deep_family_is_refused(self):
        models = [{**model, **HUGE} for model in (GPT2, LLAMA, ENCODER, LSTM)]
        for model in [*models, {**RESNET, "layers": 9998, "width": 1024}]:
            self.configure({**model, "heads": 32} if "heads" in model else model)
            self.refused("test.yaml", saying="too little memory")

    def test_bench_refuses_and_plan_answers(self):
        self.configure({**GPT2, **HUGE})
        self.refused("bench", "test.yaml", saying="too little memory")
        plan = self.json("plan", "test.yaml")
        self.assertFalse(plan["fits"])
        self.assertGreater(plan["parameters"], 10000 * 12 * 4096**2)


if __name__ == "__main__":
    main()
