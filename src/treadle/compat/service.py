"""The Service, which starts and stops a key-value store, a task queue, workers and the HTTP API together."""

import logging
import threading
import time
from collections.abc import Iterable
from typing import Self

from treadle.app import App
from treadle.compat.adapter import TaskAdapter
from treadle.compat.callbacks import Callbacks
from treadle.compat.handlers import BUILT_IN
from treadle.compat.pool import GRACE, WorkerPool
from treadle.compat.queue import TaskQueue
from treadle.compat.routes.tasks import FullSite
from treadle.compat.shapes import ServiceStats
from treadle.compat.storage import Storage
from treadle.engines.ops import run
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.web.access import Access
from treadle.web.server import DEFAULT_PORT, Server


class Service:
    """A key-value store, a task queue, workers and the HTTP API in one process.

    Use it in a `with` block, or call `start` and `stop`. Keys can be stored and tasks submitted before it starts.
    The store is in memory, unless `url` or `app` names another. Port 0 picks any free port, which `port` then
    gives. `log_level` sets the level of the `treadle` logger.

    Its parts are `storage`, `task_queue` and `worker_pool`. The common methods of the first two, such as `set`,
    `get` and `submit_task`, are also attributes of the Service.
    """

    def __init__(
        self,
        host: str = "localhost",
        port: int = DEFAULT_PORT,
        max_workers: int = 4,
        enable_api: bool = True,
        log_level: str | None = None,
        *,
        url: str | None = None,
        app: App | None = None,
        token: str | None = None,
        read_token: str | None = None,
        allowed_hosts: Iterable[str] | None = None,
    ) -> None:
        self.host, self.port = limits.name("host", host), limits.whole("port", port, 0, 65_535)
        self.max_workers, self.enable_api = max_workers, enable_api
        self.logger = logging.getLogger("treadle")
        if log_level is not None:
            levels = logging.getLevelNamesMapping()
            self.logger.setLevel(limits.one_of("log_level", str(log_level).upper(), levels))
        if url is not None and app is not None:
            raise InvalidOption("Give url= or app=, not both.")
        self.app = app or App("memory://" if url is None else url)
        self.api_server: Server | None = None
        self._access = Access(self.app, token, allowed_hosts, bound_to=host, read_token=read_token)
        self._lock = threading.RLock()
        self._callbacks = Callbacks(self.app)

        pool = self.worker_pool = WorkerPool(self.app, max_workers, self._callbacks)
        self._tasks = TaskAdapter(self.app, pool.get_stats)
        for task_type, handler in BUILT_IN.items():
            if task_type not in self.app.registry.tasks:
                pool.add_task_handler(task_type, handler)

        keys = self.storage = Storage(self.app.store)
        self.set, self.get, self.delete, self.exists = keys.set, keys.get, keys.delete, keys.exists
        self.keys, self.ttl, self.flush = keys.keys, keys.ttl, keys.flush

        queue = self.task_queue = TaskQueue(self.app, self._tasks, self._callbacks, pool)
        self.submit_task, self.enqueue, self.dequeue = queue.submit_task, queue.enqueue, queue.dequeue
        self.queue_size, self.queue_empty = queue.size, queue.empty
        self.get_task_status, self.get_task_detail = queue.get_task_status, queue.get_task_detail
        self.search_tasks, self.list_tasks = queue.search_tasks, queue.list_tasks
        self.is_task_id_available = queue.is_task_id_available
        self.get_task_id_status = queue.get_task_id_status

    def __repr__(self) -> str:
        return f"<Service on {self.app.address}>"

    @property
    def token(self) -> str:
        """The token that HTTP callers must give: the one that was set, or else one generated for other machines."""
        return self._access.token()

    def start(self) -> None:
        """Start the workers and the HTTP server. If the port is taken, it raises CannotListen and starts nothing."""
        with self._lock:
            if self.is_running():
                return
            try:
                if self.enable_api:
                    site = FullSite(self.app, self._access, self._tasks)
                    site.problems = self.worker_pool.problems
                    self.api_server = Server(site, self.host, self.port)
                    self.port = self.api_server.port
                self._tasks.started = time.monotonic()
                self.worker_pool.start()
                self._callbacks.resume()
                if self.api_server:
                    self.api_server.start()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        """Close the port and stop the workers. Running tasks get 5 seconds, and waiting tasks stay in the queue."""
        with self._lock:
            server, self.api_server, self._tasks.started = self.api_server, None, None
            if server:
                server.stop()
            self.worker_pool.stop()
            self.task_queue.manual_claims.release_all()
        self._callbacks.finish(GRACE)
        self.app.close()

    def is_running(self) -> bool:
        """Return whether the Service has been started and not stopped."""
        return self._tasks.started is not None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get_stats(self) -> ServiceStats:
        """Return the workers' statistics, the numbers of waiting tasks and of keys, and the seconds since the start."""
        return run(self._tasks.service_stats())
