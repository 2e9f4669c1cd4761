"""The Batch API of the tests' endpoint."""

import json
from dataclasses import dataclass

from aiohttp import web


def make_error(status, message, headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


@dataclass(kw_only=True)
class BatchApi:
    """For a class with `complete` and `fault`. A batch is completed when it is first retrieved."""

    holds_batches: bool = False
    batch_fault: object = lambda line, number: None
    queue_limit: int | None = None
    """Requests in all open batches."""
    rejects_immediately: bool = False
    """A batch over that limit gets a 400, as on Azure, and does not fail later, as on OpenAI."""

    def __post_init__(self):
        self.files, self.batches, self.file_expiries = {}, {}, []

    def get_batch_routes(self):
        return [
            web.post("/{root}/files", self._upload_file),
            web.get("/{root}/files/{id}/content", self._download_file),
            web.post("/{root}/batches", self._create_batch),
            web.get("/{root}/batches", self._list_batches),
            web.get("/{root}/batches/{id}", self._get_batch),
        ]

    def _store_file(self, content):
        self.files[name := f"file-{len(self.files)}"] = content
        return name

    async def _upload_file(self, request):
        form = await request.post()
        self.file_expiries.append(form.get("expires_after[seconds]"))
        return web.json_response({"id": self._store_file(form["file"].file.read())})

    async def _download_file(self, request):
        return web.Response(body=self.files[request.match_info["id"]])

    async def _create_batch(self, request):
        body = await request.json()
        batch = {"id": (name := f"batch-{len(self.batches)}"), "status": "in_progress", **body}
        queued = [other for other in [*self.batches.values(), batch] if other["status"] == "in_progress"]
        if self.queue_limit is not None and sum(map(self.get_batch_size, queued)) > self.queue_limit:
            problem = {"code": "token_limit_exceeded", "message": "Too many enqueued tokens"}
            if self.rejects_immediately:
                return make_error(400, **problem)
            batch |= {"status": "failed", "errors": {"data": [problem]}}
        self.batches[name] = batch
        response = self.fault(body, request)
        return web.json_response(self.batches[name]) if response is None else response

    def get_batch_size(self, batch):
        return self.files[batch["input_file_id"]].count(b"\n")

    async def _list_batches(self, request):
        return web.json_response({"data": list(self.batches.values()), "has_more": False})

    async def _get_batch(self, request):
        batch = self.batches[request.match_info["id"]]
        if batch["status"] == "in_progress" and not self.holds_batches:
            done, failed = [], []
            for number, line in enumerate(map(json.loads, self.files[batch["input_file_id"]].splitlines())):
                fault = self.batch_fault(line, number)
                result = fault or {"response": {"status_code": 200, "body": self.complete(line["body"], 0.5)}}
                (failed if fault else done).append(json.dumps({"custom_id": line["custom_id"], **result}))
            batch["status"] = "expired" if failed else "completed"
            for name, lines in (("output_file_id", done), ("error_file_id", failed)):
                batch[name] = self._store_file("\n".join(reversed(lines)).encode()) if lines else None
        return web.json_response(batch)
