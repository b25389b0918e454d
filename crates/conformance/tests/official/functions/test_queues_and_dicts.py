import queue
import threading

from harness import Scenario, modal, unique


class Queues(Scenario):
    def test_items_come_out_in_order_by_partition(self):
        items = self.queue()
        items.put_many([1, {"two": 2}, b"3"])
        items.put("other", partition="p")
        self.assertEqual((items.len(), items.len(total=True)), (3, 4))
        self.assertEqual(list(items.iterate()), [1, {"two": 2}, b"3"])
        self.assertEqual(items.get(), 1)
        self.assertEqual(items.get_many(5), [{"two": 2}, b"3"])
        self.assertIsNone(items.get(block=False))
        items.clear(all=True)
        with self.assertRaises(queue.Empty):
            items.get(partition="p", timeout=0.05)

    def test_a_get_waits_for_a_put(self):
        items = self.queue()
        threading.Timer(0.1, items.put, ["late"]).start()
        self.assertEqual(items.get(), "late")

    def test_limits_are_errors(self):
        items = self.queue()
        items.put_many(list(range(5000)))
        with self.assertRaises(queue.Full):
            items.put("one more", block=False)
        with self.assertRaisesRegex(modal.exception.Error, "1048576 bytes"):
            items.put(b"x" * (2 << 20), partition="p")

    def test_named_queues_are_listed_and_deleted(self):
        name = unique("queue")
        modal.Queue.from_name(name, create_if_missing=True).put(1)
        found = modal.Queue.from_name(name).hydrate()
        self.assertEqual(modal.Queue.from_id(found.object_id).len(), 1)
        self.assertIn(name, [it.name for it in modal.Queue.objects.list()])
        modal.Queue.objects.delete(name)
        with self.assertRaises(modal.exception.NotFoundError):
            modal.Queue.from_name(name).hydrate()


class Dicts(Scenario):
    def test_it_acts_as_a_dict(self):
        values = self.dict()
        values["a"] = [1]
        values.update({2: "two"}, b=None)
        self.assertEqual((values["a"], values.get("absent", 0), values.len()), ([1], 0, 3))
        self.assertEqual((2 in values, 3 in values), (True, False))
        self.assertEqual(dict(values.items()), {"a": [1], 2: "two", "b": None})
        self.assertCountEqual(values.keys(), ["a", 2, "b"])
        self.assertEqual(values.pop(2), "two")
        with self.assertRaises(KeyError):
            values.pop(2)
        values.clear()
        self.assertEqual(list(values.values()), [])

    def test_only_the_first_to_put_takes_a_lock(self):
        locks = self.dict()
        taken = [locks.put("key", owner, skip_if_exists=True) for owner in ("first", "second")]
        self.assertEqual((taken, locks["key"]), ([True, False], "first"))

    def test_named_dicts_are_listed_and_deleted(self):
        name = unique("dict")
        modal.Dict.from_name(name, create_if_missing=True)["key"] = 1
        found = modal.Dict.from_name(name).hydrate()
        self.assertEqual(modal.Dict.from_id(found.object_id)["key"], 1)
        self.assertIn(name, [it.name for it in modal.Dict.objects.list()])
        modal.Dict.objects.delete(name)
        with self.assertRaises(modal.exception.NotFoundError):
            modal.Dict.from_name(name).hydrate()
