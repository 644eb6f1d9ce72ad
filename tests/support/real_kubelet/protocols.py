"""The kubelet's program, and its gRPC services, whose descriptors are read out of that program."""

import functools
import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, message_factory

from moorage.sandbox.programs import KUBERNETES_VERSION, fetched_folder

RUNTIME, IMAGES = "runtime.v1.RuntimeService", "runtime.v1.ImageService"
DEVICE_PLUGIN, REGISTRATION = "v1beta1.DevicePlugin", "v1beta1.Registration"
POD_RESOURCES = "v1.PodResourcesLister"
_FILES = (
    b"staging/src/k8s.io/cri-api/pkg/apis/runtime/v1/api.proto",
    b"staging/src/k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1/api.proto",
    b"staging/src/k8s.io/kubelet/pkg/apis/podresources/v1/api.proto",
)
_LAST_FIELD = b"b\x06proto3"


def kubelet_program() -> Path:
    packages = (f"kubernetes-node =={KUBERNETES_VERSION}",)
    return fetched_folder(f"kubelet-{KUBERNETES_VERSION}", packages) / "kubelet"


@functools.cache
def _descriptors():
    pool = descriptor_pool.DescriptorPool()
    with kubelet_program().open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as program:
        for name in _FILES:
            start = program.find(b"\n" + bytes([len(name)]) + name)
            pool.AddSerializedFile(program[start : program.find(_LAST_FIELD, start) + len(_LAST_FIELD)])
    return pool


def serve(socket: Path, stub, *services: str) -> grpc.Server:
    """Serves the methods of `stub`, which take a request and return the answer's fields.

    A method that `stub` lacks gives an empty answer, and one that raises LookupError gives NOT_FOUND.
    """
    server = grpc.server(ThreadPoolExecutor(32))
    for service in services:
        methods = _descriptors().FindServiceByName(service).methods
        handlers = {method.name: _handler(method, getattr(stub, method.name, None)) for method in methods}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix://{socket}")
    socket.chmod(0o666)  # The kubelet may be another user. The folder is private.
    server.start()
    return server


def _handler(method, answer):
    request_type, answer_type = _message_types(method)
    codecs = (request_type.FromString, lambda fields: answer_type(**fields).SerializeToString())
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(lambda call, _: answer(call) if answer else (), *codecs)

    def respond(call, context):
        try:
            return (answer and answer(call)) or {}
        except LookupError as error:
            return context.abort(grpc.StatusCode.NOT_FOUND, f"not found: {error}")

    return grpc.unary_unary_rpc_method_handler(respond, *codecs)


def call(socket: Path, service: str, method: str, **fields):
    """Calls one of the kubelet's methods."""
    request_type, answer_type = _message_types(_descriptors().FindMethodByName(f"{service}.{method}"))
    with grpc.insecure_channel(f"unix://{socket}", [("grpc.default_authority", "localhost")]) as channel:
        send = channel.unary_unary(f"/{service}/{method}", None, answer_type.FromString)
        return send(request_type(**fields).SerializeToString(), timeout=60, wait_for_ready=True)


def _message_types(method):
    return map(message_factory.GetMessageClass, (method.input_type, method.output_type))
