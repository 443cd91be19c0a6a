"""Models by their names, from a hub on loopback that fails in the ways that a real one can."""

import json
import shutil
import signal
import threading

from hub_server import Hub
from support import LLAMA, ROOT, Case, files_in, main

NAME, WEIGHTS, TOKEN = "owner/tiny", "model.safetensors", "hf_madeUpForThisTest"
TUNE = f"model.from={NAME}", "train.steps=2"


class Downloads(Case):
    published = None

    def setUp(self):
        super().setUp()
        self.configure(LLAMA)
        if not Downloads.published:
            self.train("train.steps=2", run="first")
            self.mpdist("export", "first", "model")
            Downloads.published = {path.name: path.read_bytes() for path in (self.folder / "model").iterdir()}
        self.hub = Hub(NAME, {**self.published, "pytorch_model.bin": b"large", "README.md": b"words"})
        self.addCleanup(self.hub.close)
        self.weights = self.published[WEIGHTS]
        self.cached = self.folder / "hf/hub/models--owner--tiny"
        self.environment = {
            name: value
            for name, value in self.environment.items()
            if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS")) and not name.lower().endswith("_proxy")
        } | {"HF_HOME": str(self.folder / "hf"), "HF_ENDPOINT": self.hub.url + "/"}

    def on_weights(self, reply, times=100):
        """`reply` answers the first so many requests for the weights' content."""
        left = iter(range(times))

        def intercept(request):
            is_due = request.is_content and next(left, None) is not None
            if is_due:
                reply(request)
            return is_due

        self.hub.intercept = intercept

    def hold_weights(self):
        """Half of them are sent, and the rest when the event that this returns is set."""
        go_on, half = threading.Event(), len(self.weights) // 2
        self.addCleanup(go_on.set)

        def reply(request):
            request.send_content(self.weights, cut=half)
            go_on.wait()
            request.wfile.write(self.weights[half:])

        self.on_weights(reply, 1)
        job = self.start(self.command(["inspect", NAME]))
        part = self.cached / f"blobs/{Hub.tag(WEIGHTS, self.weights)}.incomplete"
        self.wait_until(lambda: part.exists() and part.stat().st_size == half, job)
        return job, go_on

    def ranges(self):
        return [request.headers["Range"] for request in self.hub.requests if request.is_content]

    def assert_cached(self, cached=None):
        cached = cached or self.cached
        self.assertEqual((cached / "refs/main").read_text(), self.hub.main)
        snapshot = cached / "snapshots" / self.hub.main
        self.assertEqual({path.name: path.read_bytes() for path in snapshot.iterdir()}, self.published)
        for name, content in self.published.items():
            self.assertEqual(str((snapshot / name).readlink()), f"../../blobs/{Hub.tag(name, content)}")
        self.assertEqual(list(cached.glob("blobs/*.incomplete")), [])

    def test_a_job_fetches_what_it_needs_once_and_the_next_asks_nothing(self):
        self.assertIn(f"downloading {NAME} from 127.0.0.1", self.train(*TUNE, ranks=3).text)
        self.assert_cached()
        self.assertEqual(self.hub.sent(), sorted(self.published))
        self.assertTrue((self.cached / ".no_exist" / self.hub.main / "added_tokens.json").exists())
        self.hub.requests.clear()
        self.train(*TUNE, run="second")
        self.assertEqual(self.hub.requests, [])

    def test_a_rank_with_its_own_disk_gets_the_commit_of_rank_0(self):
        first = self.hub.main

        def move_on(request):
            if request.is_content and self.hub.main == first:
                self.hub.publish({})

        self.hub.intercept = move_on
        own_cache = 'HF_HUB_CACHE=disk$OMPI_COMM_WORLD_RANK exec "$@"'
        self.finish(
            self.start(
                [ROOT / "tests/mpirun", 2, "sh", "-c", own_cache, "sh", *self.command(["test.yaml", *TUNE])]
            )
        )
        self.assertNotEqual(self.hub.main, first)
        self.hub.main = first
        for disk in ("disk0", "disk1"):
            self.assert_cached(self.folder / disk / self.cached.name)

    def test_two_jobs_share_one_download(self):
        first, go_on = self.hold_weights()
        second = self.start(self.command(["inspect", NAME]))
        self.assertTrue(any("waiting for another process" in line for line in second.stdout))
        go_on.set()
        self.finish(first)
        self.finish(second)
        self.assertEqual(self.hub.sent(), sorted(self.published))

    def test_plan_takes_only_the_config_and_tokenize_no_weights(self):
        self.json("plan", "test.yaml", *TUNE)
        self.assertEqual(self.hub.sent(), ["config.json"])
        self.mpdist("tokenize", NAME, "text.txt", "-o", "tokens.npy")
        self.assertEqual(self.hub.sent(), sorted(set(self.published) - {WEIGHTS}))
        self.mpdist("inspect", NAME)
        self.assert_cached()

    def test_preview_takes_the_tokenizer_and_no_weights(self):
        self.json("plan", "test.yaml", *TUNE)
        first = self.json("preview", "test.yaml", *TUNE)
        self.assertEqual(self.hub.sent(), sorted(set(self.published) - {WEIGHTS}))
        self.mpdist("inspect", NAME)
        self.assertEqual(self.json("preview", "test.yaml", *TUNE), first)

    def test_a_resumed_run_needs_neither_the_hub_nor_its_cache(self):
        settings = *TUNE, f"data.tokenizer={NAME}", "run.resume=changed"
        self.train(*settings)
        shutil.rmtree(self.folder / "hf")
        self.hub.requests.clear()
        self.train(*settings, "train.steps=4")
        self.assertEqual(self.saved_steps()[-1], 4)
        self.assertEqual(self.hub.requests, [])
        self.refused("test.yaml", *settings, "data.tokenizer=owner/other", saying="owner/other.*not found")

    def test_a_cached_model_keeps_its_commit_when_the_hub_has_a_newer(self):
        before = self.json("inspect", NAME)
        self.hub.publish({})
        self.assertEqual(self.json("inspect", NAME), before)

    def test_shards(self):
        shard = "model-00001-of-00001.safetensors"
        self.hub.files[shard] = self.hub.files.pop(WEIGHTS)
        self.hub.files[WEIGHTS + ".index.json"] = json.dumps(
            {"weight_map": {"a": shard, "b": shard}}
        ).encode()
        self.mpdist("inspect", NAME)
        self.assertEqual(self.hub.sent().count(shard), 1)
        (self.cached / "snapshots" / self.hub.main / shard).resolve().unlink()
        self.mpdist("inspect", NAME)
        self.assertEqual(self.hub.sent().count(shard), 2)

    def test_a_stopped_download_goes_on_where_it_was(self):
        for stop in (signal.SIGINT, signal.SIGKILL):
            shutil.rmtree(self.folder / "hf", ignore_errors=True)
            self.hub.requests.clear()
            job, _ = self.hold_weights()
            job.send_signal(stop)
            self.assertNotEqual(self.finish(job, None).returncode, 0)
            self.assertIn("resuming after", self.mpdist("inspect", NAME).text)
            self.assertEqual(self.ranges(), [None, f"bytes={len(self.weights) // 2}-"])
            self.assert_cached()

    def test_failures_that_pass(self):
        failures = {
            "cut off": lambda request: request.send_content(self.weights, cut=1000),
            "busy": lambda request: request.reply(429, body=b"later"),
            "failing": lambda request: request.reply(503),
            "too long": lambda request: request.send_content(self.weights * 2),
            "damaged": lambda request: request.send_content(self.weights[::-1]),
        }
        for name, reply in failures.items():
            with self.subTest(name):
                shutil.rmtree(self.folder / "hf", ignore_errors=True)
                self.on_weights(reply, 1)
                self.mpdist("inspect", NAME)
                self.assert_cached()

    def test_a_server_that_stalls_and_cannot_resume(self):
        self.environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"

        def reply(request):
            request.reply(200, body=self.weights, cut=None if request.headers["Range"] else 1)
            request.close_connection = False

        self.on_weights(reply)
        self.assertIn("trying again", self.mpdist("inspect", NAME).text)
        self.assertEqual(self.ranges(), [None, "bytes=1-"])
        self.assert_cached()

    def test_failures_that_stay_end_all_ranks_and_leave_no_weights(self):
        failures = {
            "wrong checksum": lambda request: request.send_content(self.weights[::-1]),
            "HTTP 500": lambda request: request.reply(500),
            "redirects without end": lambda request: request.reply(302, {"Location": request.path}),
            "not safe": lambda request: request.reply(302, {"Location": f"file://{self.folder}/text.txt"}),
        }
        for message, reply in failures.items():
            self.on_weights(reply)
            self.assertIn(message, self.train(*TUNE, ranks=2, code=1).stderr)
            self.assertEqual(list(self.cached.glob(f"blobs/{Hub.tag(WEIGHTS, self.weights)}*")), [])

    def test_the_token_goes_only_to_the_hub_and_is_never_shown_or_saved(self):
        (self.folder / "token").write_text(TOKEN + "\r\n")
        for run, value in {"HF_TOKEN": TOKEN, "HF_TOKEN_PATH": "token"}.items():
            shutil.rmtree(self.folder / "hf", ignore_errors=True)
            self.hub.requests.clear()
            self.environment[run] = value
            self.assertNotIn(TOKEN, self.train(*TUNE, run=f"runs/{len(run)}").text)
            del self.environment[run]
            self.assertEqual(
                {(request.is_content, request.headers["Authorization"]) for request in self.hub.requests},
                {(False, f"Bearer {TOKEN}"), (True, None)},
            )
        holders = [path.name for path, (_, data) in files_in(self.folder).items() if TOKEN.encode() in data]
        self.assertEqual(holders, ["token"])
        self.environment["HF_TOKEN"] = TOKEN + "\nAnother: header"
        result = self.mpdist("inspect", "owner/other", code=2)
        self.assertIn("HF_TOKEN holds characters", result.text)
        self.assertNotIn(TOKEN, result.text)

    def test_a_gated_model_is_explained_and_opens_with_the_token_file(self):
        def gate(request):
            is_shut = not request.is_content and request.headers["Authorization"] != f"Bearer {TOKEN}"
            if is_shut:
                request.reply(401, {"X-Error-Code": "GatedRepo"})
            return is_shut

        self.hub.intercept = gate
        self.refused("test.yaml", *TUNE, ranks=2, saying=f"{NAME} is gated: accept its terms.*set HF_TOKEN")
        (self.folder / "hf").mkdir(exist_ok=True)
        (self.folder / "hf/token").write_text("hf_ofAnother")
        self.refused("inspect", NAME, saying="gated.*check that your token")
        (self.folder / "hf/token").write_text(TOKEN)
        self.mpdist("inspect", NAME)
        self.environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        shutil.rmtree(self.cached)
        self.refused("inspect", NAME, saying="gated")

    def test_what_is_no_usable_model_is_refused_before_its_weights(self):
        config = json.loads(self.published["config.json"])
        others = {
            "mamba": {**self.published, "config.json": json.dumps(config | {"model_type": "mamba"}).encode()},
            "only pytorch_model.bin": {
                "config.json": self.published["config.json"],
                "pytorch_model.bin": b"1",
            },
            "has no adapter_model.safetensors": {"adapter_config.json": b"{}"},
            "has no config.json": {WEIGHTS: self.weights},
        }
        for message, files in others.items():
            self.hub.publish(files)
            self.refused("inspect", NAME, saying=message)
        self.assertEqual(self.ranges(), [])

    def test_a_mistyped_path_is_called_one(self):
        (self.folder / "runs").mkdir()
        for path in ("runs/typo", "./typo", "a/b/c", "typo/model.safetensors", self.folder / "typo"):
            self.assertNotRegex(self.mpdist("inspect", path, code=2).text, "127.0.0.1|HF_")
        self.assertEqual(self.hub.requests, [])
        self.refused("inspect", "rnus/typo", saying="rnus/typo is not a folder, and was not found on")
        self.assertFalse((self.folder / "hf").exists())

    def test_offline(self):
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.refused("inspect", NAME, saying="not a folder.*HF_HUB_OFFLINE")
        self.assertEqual(self.hub.requests, [])
        del self.environment["HF_HUB_OFFLINE"]
        self.hub.close()
        self.refused("inspect", NAME, saying="not a folder.*127.0.0.1 cannot be reached")

    def test_a_cache_that_another_program_filled_in_part_serves_without_the_hub(self):
        self.mpdist("inspect", NAME)
        shutil.rmtree(self.cached / ".no_exist")
        (self.cached / "snapshots" / self.hub.main / "tokenizer_config.json").unlink()
        self.hub.close()
        self.assertIn("using those", self.mpdist("inspect", NAME).text)

    def test_no_name_from_the_server_leads_out_of_the_cache(self):
        for header, word in {"X-Repo-Commit": "commit", "ETag": "checksum"}.items():
            headers = {"X-Repo-Commit": self.hub.main, "ETag": self.hub.main, header: "../../../../outside"}
            self.hub.intercept = lambda request, headers=headers: request.reply(200, headers) or True
            self.assertIn(f"no valid {word}", self.mpdist("inspect", NAME, code=1).text)
        self.hub.intercept = lambda _: False
        for name in ("../../../../../outside", str(self.folder / "outside"), "..", "a?b"):
            index = json.dumps({"weight_map": {"any": name}}).encode()
            self.hub.publish({"config.json": self.published["config.json"], WEIGHTS + ".index.json": index})
            self.refused("inspect", NAME, saying="not a file of this folder")
        self.assertEqual(list(self.folder.rglob("outside*")), [])


if __name__ == "__main__":
    main()
