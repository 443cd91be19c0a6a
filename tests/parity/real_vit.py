"""A published Vision Transformer, on photographs."""

from classifiers import ClassifierCase


class PublishedVit(ClassifierCase):
    def test_vit_base(self):
        self.predicts_as_published("google/vit-base-patch16-224")
