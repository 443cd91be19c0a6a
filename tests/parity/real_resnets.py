"""Published image classifiers against transformers and timm. It prints the figures of docs/fine-tuning.md."""

from classifiers import ClassifierCase


class ResNets(ClassifierCase):
    def test_microsoft_resnet_50(self):
        self.predicts_as_published("microsoft/resnet-50")

    def test_timm_resnet_18(self):
        self.predicts_as_published("timm/resnet18.a1_in1k")

    def test_timm_resnet_50(self):
        self.predicts_as_published("timm/resnet50.a1_in1k")
