"""A cache of a namespace's pods, which a thread feeds from the client's own watch."""

import functools
import select
import ssl
import threading
import time
from typing import Any

from kubernetes import client, watch


class Informer:
    """Has the pods by name, and an open watch from the moment that it is made."""

    def __init__(self, api: client.CoreV1Api, namespace: str) -> None:
        listed = api.list_namespaced_pod(namespace)
        self._pods: dict[str, client.V1Pod] = {pod.metadata.name: pod for pod in listed.items}
        self._idle = threading.Event()

        @functools.wraps(api.list_namespaced_pod)
        def open_watch(*args: Any, **kwargs: Any) -> Any:
            response = api.list_namespaced_pod(*args, **kwargs)
            self._track(response.connection.sock)
            return response

        def follow() -> None:
            for event in watch.Watch().stream(open_watch, namespace, resource_version=listed.metadata.resource_version):
                pod = event["object"]
                if event["type"] == "DELETED":
                    del self._pods[pod.metadata.name]
                else:
                    self._pods[pod.metadata.name] = pod

        self._thread = threading.Thread(target=follow, daemon=True)
        self._thread.start()
        self._settle()

    def pods(self) -> dict[str, client.V1Pod]:
        """Returns the cache, once it holds the events that have already reached this process."""
        self._settle()
        return dict(self._pods)

    def _settle(self) -> None:
        # A starved machine can keep the thread from an event for any time. This never waits for one that has yet to arrive.
        while not self._idle.is_set() or select.select([self._socket], [], [], 0)[0] or not self._idle.is_set():
            if not self._thread.is_alive():
                raise RuntimeError("the watch has ended")
            time.sleep(0.001)

    def _track(self, socket: ssl.SSLSocket) -> None:
        """Has _idle set for as long as the thread waits for the network."""
        receive = socket.recv_into

        def recv_into(*args: Any) -> int:
            if not socket.pending():
                self._idle.set()
                select.select([socket], [], [])
                self._idle.clear()
            return receive(*args)

        self._socket = socket
        setattr(socket, "recv_into", recv_into)
