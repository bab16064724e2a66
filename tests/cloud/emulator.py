"""Starts gcp-storage-emulator, with the one header of a download that it lacks and that TensorStore needs."""

import contextlib
import socketserver

from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def download(request, response, storage, plain=objects.download):
    plain(request, response, storage)
    with contextlib.suppress(NotFound):
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = stored["generation"]


if __name__ == "__main__":
    objects.download = download
    socketserver.TCPServer.request_queue_size = 128  # Or a burst of requests waits for TCP to try again.
    from gcp_storage_emulator.__main__ import main

    main()
