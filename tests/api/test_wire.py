"""Our .proto files against the descriptors in OpenShell's own package."""

import subprocess
import sys
from pathlib import Path

import pytest
from openshell._proto import openshell_pb2

from nacre._api import pb
from nacre._api.methods import METHODS

ROOT = Path(__file__).parents[2]
THEIRS = openshell_pb2.DESCRIPTOR.pool
FILES = [pb.POOL.FindFileByName(name) for name in pb.FILES if name.startswith("openshell/")]
SERVED = [m.descriptor for m in METHODS.values() if m.service.startswith("openshell.")]


def shape(field):
    kind, group = field.message_type or field.enum_type, field.containing_oneof
    entry = kind and field.message_type and kind.GetOptions().map_entry
    named = [shape(part) for part in kind.fields] if entry else kind and kind.full_name
    return field.name, field.number, field.type, named, field.is_repeated, group and group.name


def reachable(message, seen):
    if message.full_name not in seen:
        seen[message.full_name] = message
        for field in message.fields:
            if field.message_type:
                reachable(field.message_type, seen)
    return seen


def test_every_call_has_the_same_path_and_types():
    def signature(method):
        types = (method.input_type.full_name, method.output_type.full_name)
        return *types, method.client_streaming, method.server_streaming

    assert SERVED
    for method in SERVED:
        assert signature(method) == signature(THEIRS.FindMethodByName(method.full_name))


def test_every_field_and_enum_value_has_the_same_number_and_type():
    for file in FILES:
        for message in file.message_types_by_name.values():
            theirs = THEIRS.FindMessageTypeByName(message.full_name).fields_by_name
            assert [shape(f) for f in message.fields] == [
                shape(theirs[f.name]) for f in message.fields
            ]
        for enum in file.enum_types_by_name.values():
            theirs = THEIRS.FindEnumTypeByName(enum.full_name)
            assert {v.name: v.number for v in enum.values} == {
                v.name: v.number for v in theirs.values
            }


def test_no_field_of_a_request_is_missing():
    for method in SERVED:
        for name, theirs in reachable(
            THEIRS.FindMethodByName(method.full_name).input_type, {}
        ).items():
            ours = pb.POOL.FindMessageTypeByName(name)
            assert set(ours.fields_by_name) == set(theirs.fields_by_name), name


def test_both_packages_load_in_one_process_and_read_each_other():
    ours = pb.ExecSandboxRequest(command=["a"], execution_timeout=pb.Duration(seconds=3))
    theirs = openshell_pb2.ExecSandboxRequest.FromString(ours.SerializeToString())
    assert (theirs.command, theirs.execution_timeout.seconds) == (["a"], 3)
    with pytest.raises(AttributeError, match="no message 'Nothing'"):
        _ = pb.Nothing


def test_the_generated_files_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/protos.py", tmp_path], check=True)
    for made in tmp_path.glob("*/*"):
        kept = ROOT / "src/nacre" / made.relative_to(tmp_path)
        assert made.read_bytes() == kept.read_bytes(), "run scripts/protos"
