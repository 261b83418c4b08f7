"""Files as people make them, and files that hold no model."""

import json
import shutil
import struct
import tempfile
import zipfile
from pathlib import Path

from calling import CNN, FIXTURES, SCRIPTED, Command, metafx

VERSIONS = sorted((FIXTURES / "versions").iterdir())


def records_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Files(Command):
    subcommand = "profile"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name, content):
        (self.folder / name).write_bytes(content)
        return str(self.folder / name)

    def pack(self, name, records, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(self.folder / name, "w", compression) as archive:
            for record, content in records.items():
                archive.writestr(record, content)
        return str(self.folder / name)

    def figures(self, file):
        return {**self.report(file, "--json"), "name": ""}

    def test_a_file_may_be_renamed_moved_and_packed_again(self):
        (self.folder / "mes modèles").mkdir()
        records = records_of(CNN)
        named = {name.replace("/model.", "/net.").replace("/model_", "/net_"): records[name] for name in records}
        for file in (
            str(shutil.copy(CNN, self.folder / "mes modèles" / "réseau 1.bin")),
            self.pack("stored.pt2", records),
            self.pack("reversed.zip", {"cnn/": b"", **dict(reversed(records.items()))}, zipfile.ZIP_DEFLATED),
            self.pack("named.pt2", named),
        ):
            self.assertEqual(self.figures(file), self.figures(CNN), file)

    def test_a_file_may_be_larger_than_4_gb(self):
        file = self.folder / "large.pt2"
        records = list(records_of(CNN).items())
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(*records[0])
            archive.start_dir += 5 << 30  # a hole, which takes no room on disk
            for record in records[1:]:
                archive.writestr(*record)
        self.assertGreater(file.stat().st_size, 5 << 30)
        self.assertEqual(self.figures(str(file)), self.figures(CNN))

    def flipped(self, file, is_record):
        """A copy with one wrong bit in the middle of the largest such record."""
        with zipfile.ZipFile(file) as archive:
            record = max((one for one in archive.infolist() if is_record(one.filename)), key=lambda one: one.file_size)
        content = bytearray(Path(file).read_bytes())
        start = record.header_offset + 30 + sum(struct.unpack_from("<HH", content, record.header_offset + 26))
        content[start + record.compress_size // 2] ^= 1
        return self.write("flipped.pt2", content), record.filename.split("/", 1)[1]

    def test_one_wrong_bit_in_a_record_that_is_read_is_found(self):
        trained = FIXTURES / "train_cnn.pt2"
        for subcommand, file, part, *options in (
            ("profile", CNN, "/models/model.json"),
            ("profile", trained, "_weights_config.json"),
            ("run", trained, "/weights/weight_"),
            ("run", trained, "/sample_inputs/"),
            ("profile", SCRIPTED, "/data/", "--input", "x=1"),
        ):
            with self.subTest(part):
                damaged, record = self.flipped(file, lambda name, part=part: part in name)
                self.assertIn(f"{record} does not match its checksum", self.refusal(1, subcommand, damaged, *options))

    def test_a_wrong_file_gets_one_line_that_says_what_it_is(self):
        records = records_of(CNN)
        model = "cnn/models/model.json"
        newer = {**json.loads(records[model]), "schema_version": {"major": 9, "minor": 0}}
        compiled = {name: records[name] for name in records if "/models/" not in name}
        header = b'{"weight":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(ord("{"))
        cases = {
            self.pack("state.pt", {"state/data.pkl": b"\x80\x02}.", "state/version": b"3"}): "such as a state dict",
            self.write("model.safetensors", struct.pack("<Q", len(header)) + header + bytes(4)): "is a safetensors",
            self.write("model.onnx", b"\x08\x0a\x12\x07pytorch"): "an ONNX model",
            self.pack("aoti.pt2", {**compiled, "cnn/data/aotinductor/model/a.so": b""}): "an AOTInductor package",
            self.write("cut.pt2", Path(CNN).read_bytes()[:3000]): "download or copy it again",
            self.write("pointer.pt2", b"version https://git-lfs.github.com/spec/v1\n"): "git lfs pull",
            self.write("page.pt2", b"\n<!DOCTYPE html>"): "a web page",
            self.write("empty.pt2", b""): "it is empty",
            self.write("config.json", b' {"hidden_size": 8}'): "not a saved graph",
            str(self.folder): "it is a folder",
            self.pack("arrays.npz", {"a.npy": b"1"}): "not as PyTorch writes them",
            self.pack("old.pt2", {"serialized_exported_program.json": b"{}"}): "PyTorch 2.7 or older",
            self.pack("newer.pt2", {**records, model: json.dumps(newer)}): "update metafx",
            self.pack("two.pt2", {**compiled, "cnn/models/a.json": b"", "cnn/models/b.json": b""}): "programs (a, b)",
            self.pack("short.pt2", {**records, "cnn/data/weights/weight_0": bytes(8)}): "has 8 bytes",
        }
        for file, cause in cases.items():
            message = self.refusal(1, "profile", file)
            self.assertIn(cause, message)
            self.assertEqual(message.count("\n"), 1)

    def test_a_program_over_the_limit_is_not_unpacked(self):
        content = bytearray(Path(CNN).read_bytes())
        entry = content.rindex(b"cnn/models/model.json") - 46  # in the directory
        struct.pack_into("<I", content, entry + 24, 3 << 30)
        self.assertIn("more than the limit", self.refusal(1, "profile", self.write("bomb.pt2", content)))

    def test_a_program_cannot_make_a_file(self):
        records = records_of(CNN)
        program = json.loads(records["cnn/models/model.json"])
        made = self.folder / "made"
        arguments = {"filename": {"as_string": str(made)}, "shared": {"as_bool": True}, "size": {"as_int": 1}}
        inputs = [{"name": name, "arg": value} for name, value in arguments.items()]
        node = {"target": "torch.ops.aten.from_file.default", "inputs": inputs, "outputs": []}
        program["graph_module"]["graph"]["nodes"].insert(0, node)
        file = self.pack("writes.pt2", {**records, "cnn/models/model.json": json.dumps(program)})
        for command in ("profile", "run"):
            self.assertIn("may not read or write files", self.refusal(1, command, file))
        self.assertFalse(made.exists())

    def test_a_custom_op_is_listed_with_what_to_do(self):
        file = str(VERSIONS[0] / "custom.pt2")
        done = metafx("profile", file, "--json")
        self.assertEqual(json.loads(done.stdout)["ops_without_rule"], ["example::widen"])
        self.assertIn("add an op to the set", done.stderr)
        self.assertRegex(metafx("profile", file).stdout, r"(?s)at least .*Assumed: example::widen has no rule")
        self.assertIn("must be loaded first", self.refusal(1, "run", file))

    def test_a_saved_graph_keeps_what_was_assumed(self):
        for name in ("branches.pt2", "custom.pt2"):
            file = str(VERSIONS[0] / name)
            saved = self.write("saved.json", metafx("graph", file, "--json").stdout.encode())
            self.assertEqual(self.figures(saved), {**json.loads(metafx("profile", file, "--json").stdout), "name": ""})
