from apps import classes
from harness import Scenario, modal, unique


class Classes(Scenario):
    app = classes.app

    def test_each_set_of_parameters_keeps_its_own_state(self):
        first, second = classes.Model(name="a", size=2), classes.Model()
        self.assertEqual(first.describe.remote(), ("a", 2, 1))
        self.assertEqual(second.describe.remote(), ("base", 1, 1))
        self.assertEqual(classes.Model(size=2, name="a").describe.remote(), ("a", 2, 2))
        self.assertEqual(list(second.letters.remote_gen()), list("base"))

    def test_with_options_replaces_the_secrets(self):
        secret = modal.Secret.from_dict({"COLOUR": "green"})
        variant = classes.Model.with_options(secrets=[secret], timeout=20)(name=unique("m"))
        self.assertEqual(variant.variable.remote("COLOUR"), "green")

    def test_concurrent_inputs_share_a_container(self):
        numbers, containers = zip(*classes.Meeting().attend.map(range(3)), strict=True)
        self.assertEqual((numbers, len(set(containers))), ((0, 1, 2), 1))

    def test_inputs_are_batched_and_a_lone_one_does_not_wait_for_ever(self):
        results = list(classes.batch_of.map(range(12)))
        self.assertEqual([number for number, _ in results], list(range(12)))
        self.assertEqual(max(size for _, size in results), 3)
        self.assertEqual(classes.batch_of.remote(7), (7, 1))

    def test_an_exception_in_enter_reaches_the_caller(self):
        with self.assertRaisesRegex(KeyError, "no weights"):
            classes.Broken().run.remote()
