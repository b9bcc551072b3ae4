"""Loads what `scripts/protos` compiled.

Each set has a pool of its own, so that OpenShell's SDK can load the same names in one process.
"""

import threading
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def load(module: dict[str, Any]) -> None:
    """Gives a module, by its globals, every name in the `.binpb` file beside it.

    A class is made on first use.
    """
    with open(module["__file__"].rpartition(".")[0] + ".binpb", "rb") as compiled:
        sources = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
    pool, making = descriptor_pool.DescriptorPool(), threading.Lock()
    files = [pool.AddSerializedFile(source.SerializeToString()) for source in sources]
    messages = {name: kind for file in files for name, kind in file.message_types_by_name.items()}
    for enum in (enum for file in files for enum in file.enum_types_by_name.values()):
        module[enum.name] = EnumTypeWrapper(enum)
        module.update({value.name: value.number for value in enum.values})

    def message(name: str) -> Any:
        if name not in messages:
            raise AttributeError(f"{module['__name__']} has no message {name!r}")
        with making:
            return module.setdefault(name, message_factory.GetMessageClass(messages[name]))

    module.update(POOL=pool, FILES=[file.name for file in files], __getattr__=message)
