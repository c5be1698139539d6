"""A worker on the two unary calls: a long poll, then a settle. Usage: worker.py HOST:PORT SUBSCRIPTION"""

import json
import signal
import sys
import threading

import grpc
from weir.v1 import queue_pb2, queue_pb2_grpc

RETRIABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def handle(payload):
    """The work itself. It must end within the lease, or else renew it with SETTLE_ACTION_RENEW."""
    number = json.loads(payload)["number"]
    return number * number


def call(method, request):
    while True:
        try:
            return method(request, timeout=30, wait_for_ready=True)
        except grpc.RpcError as error:
            if error.code() not in RETRIABLE:
                raise
            print(f"trying again: {error.details()}", file=sys.stderr)
            threading.Event().wait(0.2)


def main(server, subscription):
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    with grpc.insecure_channel(server) as channel:
        queue = queue_pb2_grpc.QueueServiceStub(channel)
        poll = queue_pb2.ReceiveRequest(subscription=subscription, max_records=4, wait_ms=1000)
        while not stopping.is_set():
            for job in call(queue.Receive, poll).deliveries:
                settlement = queue_pb2.Settlement(lease=job.lease, action=queue_pb2.SETTLE_ACTION_ACK)
                try:
                    outcome = f"acked {job.id} {handle(job.value)}"
                except Exception as error:
                    settlement.action = queue_pb2.SETTLE_ACTION_NACK
                    settlement.error = repr(error)
                    outcome = f"nacked {job.id}"
                request = queue_pb2.SettleRequest(subscription=subscription, settlements=[settlement])
                while (failed := call(queue.Settle, request).failed) and failed[0].failure.retriable:
                    threading.Event().wait(0.2)
                print(f"lost {job.id}: {failed[0].failure.message}" if failed else outcome, flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
