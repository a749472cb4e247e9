"""The Service: wires a store, a queue, workers and HTTP together, and starts and stops them."""

import logging
import threading
import time
from collections.abc import Iterable
from typing import Self

from treadle.app import App
from treadle.engines.ops import Op, run
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.service.callbacks import Callbacks
from treadle.service.handlers import BUILT_IN
from treadle.service.pool import GRACE, WorkerPool
from treadle.service.queue import TaskQueue
from treadle.service.storage import Storage
from treadle.web.access import Access
from treadle.web.server import DEFAULT_PORT, Server
from treadle.web.simple.shapes import PoolStats, ServiceStats
from treadle.web.simple.tasks import Tasks
from treadle.web.site import Site


class Service:
    """Storage and submission work before `start`. The store is in memory unless `url` or `app` names another.

    Port 0 is any free one. With `log_level`, the `treadle` logger is set to it.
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
        allowed_hosts: Iterable[str] | None = None,
    ) -> None:
        self.host, self.port = limits.name("host", host), limits.whole("port", port, 0, 65_535)
        self.max_workers, self.enable_api = max_workers, enable_api
        self.logger = logging.getLogger("treadle")
        if log_level is not None:
            self.logger.setLevel(
                limits.one_of("log_level", str(log_level).upper(), logging.getLevelNamesMapping())
            )
        if url is not None and app is not None:
            raise InvalidOption("Give url= or app=, not both.")
        self.app = app or App("memory://" if url is None else url)
        self.api_server: Server | None = None
        self._access = Access(self.app, token, allowed_hosts, bound_to=host)
        self._lock = threading.RLock()
        self._tasks = Tasks(self.app, self._pool_stats)
        self._callbacks = Callbacks(self.app, self._tasks)

        pool = self.worker_pool = WorkerPool(self.app, max_workers, self._callbacks)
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
        self.is_task_id_available, self.get_task_id_status = (
            queue.is_task_id_available,
            queue.get_task_id_status,
        )

    def __repr__(self) -> str:
        return f"<Service on {self.app.address}>"

    @property
    def token(self) -> str:
        """The token that was set, or else the one that is made for callers on other machines."""
        return self._access.token()

    def start(self) -> None:
        """Raises CannotListen if the port is taken, and has then started nothing."""
        with self._lock:
            if self.is_running():
                return
            try:
                if self.enable_api:
                    site = Site(self.app, self._access, self._tasks, self.worker_pool.problems)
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
        """Close the port, and give running tasks 5 seconds. Waiting tasks stay in the queue."""
        with self._lock:
            server, self.api_server, self._tasks.started = self.api_server, None, None
            if server:
                server.stop()
            self.worker_pool.stop()
            self.task_queue.return_loans()
        self._callbacks.finish(GRACE)
        self.app.close()

    def is_running(self) -> bool:
        return self._tasks.started is not None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get_stats(self) -> ServiceStats:
        return run(self._tasks.service_stats())

    def _pool_stats(self) -> Op[PoolStats]:
        yield from ()
        return self.worker_pool.get_stats()
