"""A strict fake of Modal's gRPC service, built on the stubs in the `modal` package.

It serves both the control plane and the command router. A route that is not written here, a field that
is not named here, and a wrong token are all refused. A fault is one of:

  status=NAME          fail with that gRPC status, and with `retry_after` seconds as Modal throttles
  after=True           do the work first, so that only the answer is lost
  cut=True             drop the connection instead; in a stream, after its next message
"""

import asyncio
import base64
import json
import socket
import sys
import threading
from pathlib import Path

import grpclib.server
from control import Control
from google.protobuf.unknown_fields import UnknownFieldSet
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from modal._utils.grpc_utils import custom_detail_codec
from modal_account import ROUTES, Account
from modal_proto import api_pb2, task_command_router_pb2

TOKEN = ("ak-fake", "as-fake-0123456789")


def jwt(subject):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject, "exp": 2**32}).encode())
    return f"e30.{claims.decode().rstrip('=')}.fake"


def set_fields(message, prefix=""):
    """The path of each field that is set. Lists and maps count as one field."""
    if len(UnknownFieldSet(message)):
        yield f"{prefix}?"
    for field, value in message.ListFields():
        if hasattr(value, "ListFields"):
            yield from set_fields(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


class Server:
    def __init__(self, account, control):
        self.account, self.control = account, control

    def __mapping__(self):
        mapping = {}
        for module in [api_pb2, task_command_router_pb2]:
            for service in module.DESCRIPTOR.services_by_name.values():
                for method in service.methods:
                    if method.name in ROUTES:
                        kind = (
                            Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
                        )
                        types = [one._concrete_class for one in [method.input_type, method.output_type]]
                        handler = self.handler(method.name, types[1])
                        mapping[f"/{service.full_name}/{method.name}"] = Handler(handler, kind, *types)
        return mapping

    def handler(self, route, response):
        async def handle(stream):
            request = await stream.recv_message()
            fault = self.control.meet(route)
            self.authenticate(route, request, stream.metadata)
            if unknown := set(set_fields(request)) - ROUTES[route]:
                raise GRPCError(Status.INVALID_ARGUMENT, f"{route} has unknown fields: {sorted(unknown)}")
            result = getattr(self.account, route)
            if route == "TaskExecStdioRead":
                async for data in result(request):
                    await stream.send_message(response(data=data))
                    self.suffer(self.control.fault("output"), stream)
                return
            if not fault.get("after"):
                self.suffer(fault, stream)
            fields = await result(request)
            self.suffer(fault, stream)
            await stream.send_message(response(**(fields or {})))

        return handle

    def authenticate(self, route, request, metadata):
        if route.startswith("Task"):
            is_known = metadata.get("authorization") == f"Bearer {jwt(request.task_id)}"
        else:
            is_known = (metadata.get("x-modal-token-id"), metadata.get("x-modal-token-secret")) == TOKEN
        if not is_known:
            # A careless service might repeat the secret, and it must still not be shown.
            raise GRPCError(Status.UNAUTHENTICATED, f"bad token {metadata.get('x-modal-token-secret')}")

    def suffer(self, fault, stream):
        if fault.get("cut"):
            stream._stream._transport.abort()
            raise asyncio.CancelledError
        if "status" in fault:
            pause = fault.get("retry_after")
            details = [api_pb2.RPCRetryPolicy(retry_after_secs=pause)] if pause else None
            raise GRPCError(Status[fault["status"]], "an injected fault", details)


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    control, loop = Control(), asyncio.new_event_loop()
    account = Account(Path(sys.argv[1]), url, jwt)

    async def start():
        server = grpclib.server.Server([Server(account, control)], status_details_codec=custom_detail_codec)
        await server.start(sock=listener)

    def in_loop(function):
        return lambda **given: asyncio.run_coroutine_threadsafe(function(**given), loop).result()

    threading.Thread(target=loop.run_forever, daemon=True).start()
    in_loop(start)()
    orders = ["sandboxes", "snapshots", "expire", "expire_snapshots"]
    control.serve(url, **{name: in_loop(getattr(account, name)) for name in orders})
    in_loop(account.expire)()


if __name__ == "__main__":
    main()
