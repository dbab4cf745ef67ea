"""Run by Modal's Python: loads a file as `modal deploy` does, and contacts nobody.

`describe FILE` prints what Modal would be asked for, with the image's steps as Modal writes them.
`serve FILE --port N` serves the function's result. `container` imports it as a container does.
"""

import json
import sys
from pathlib import Path

import modal
from modal._image import _Image
from modal.cli.import_refs import import_file_or_module, parse_import_ref


def load(path):
    return import_file_or_module(parse_import_ref(path))


def spy(owner, name, note):
    real = getattr(owner, name)

    def noting(*arguments, **keywords):
        note(*arguments, **keywords)
        return real(*arguments, **keywords)

    is_static = isinstance(vars(owner)[name], staticmethod)
    setattr(owner, name, staticmethod(noting) if is_static else noting)


def describe(path):
    asked = {"steps": [], "named_secrets": [], "volume_names": []}

    def note_commands(*, dockerfile_function, context_mount_function=None, **_):
        if not context_mount_function:
            asked["steps"] += [
                {"command": line} for line in dockerfile_function("2025.06").commands
            ]

    def note_files(_, mount, copy=False):
        pairs = (pair for entry in mount.entries for pair in entry.get_files_to_upload())
        files = {str(remote): Path(local).read_bytes().hex() for local, remote in pairs}
        asked["steps"].append({"files": files, "copy": copy})

    def note_function(_, *, image, secrets, volumes, **numbers):
        asked.update(numbers, volumes=list(volumes))

    spy(_Image, "_from_args", note_commands)
    spy(_Image, "_add_mount_layer_or_copy", note_files)
    spy(modal.App, "function", note_function)
    spy(modal.Secret, "from_dict", lambda variables: asked.update(variables=variables))
    spy(modal.Secret, "from_name", asked["named_secrets"].append)
    spy(modal.Volume, "from_name", lambda name, **_: asked["volume_names"].append(name))
    spy(modal, "concurrent", lambda **inputs: asked.update(inputs))
    module = load(path)
    function = modal._utils.async_utils.synchronizer._translate_in(module.serve)
    mounts = [mount for mount in function._spec_.mounts if mount.is_local()]
    asked.update(name=module.app.name, source_mounts=len(mounts))
    asked.update(module=function._get_source_info().module_name, function=function._tag)
    print(json.dumps(asked))


def serve(path, _, port):
    import uvicorn

    uvicorn.run(load(path).serve.local(), port=int(port))


def container(module, function):
    from modal._runtime.user_code_imports import import_single_function_service
    from modal_proto import api_pb2

    definition = api_pb2.Function(module_name=module, function_name=function)
    service = import_single_function_service(definition, None)
    # With dependencies, Modal would want each secret, image and volume declared again here.
    print(service.service_deps, type(service._user_defined_callable()).__name__)


if __name__ == "__main__":
    {"describe": describe, "serve": serve, "container": container}[sys.argv[1]](*sys.argv[2:])
