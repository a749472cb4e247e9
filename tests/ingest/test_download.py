"""Downloads from a local server that misbehaves in every way the HTTP standard allows, and some others."""

import asyncio
import gzip
import hashlib
import logging
import random
import ssl
import subprocess
import sys
import threading
import time
import traceback
from email.utils import formatdate

import httpx2
import pytest
import trustme

from tests.ingest.file_server import Answer, FileServer
from treadle.ingest.download import adownload, download, transfer
from treadle.ingest.download.ranges import Span, split
from treadle.model.errors import ChecksumMismatch, DownloadFailed, InvalidOption

CONTENT = random.Random(0).randbytes(2_000_003)
OTHER = CONTENT[::-1]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer(CONTENT) as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.bin"


def saved(path):
    assert list(path.parent.iterdir()) == [path]
    return path.read_bytes()


def with_headers(headers):
    return lambda answer, number: answer.headers.update(headers)


def interrupt(url, path):
    def stop_halfway(done, total):
        if done > len(CONTENT) / 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        download(url, path, progress=stop_halfway)
    assert not path.exists()


def bytes_asked_for(server):
    return sum(end - start for start, end in server.ranges())


@pytest.mark.parametrize("parts", [1, 4, 7])
def test_parts_run_together_and_cover_the_file_once(server, path, parts):
    together, seen = threading.Barrier(parts, timeout=20), []

    def meet(answer, number):
        if number > 1:
            together.wait()

    server.bend = meet
    assert download(server.url, path, parts, progress=lambda *row: seen.append(row)) == path
    assert saved(path) == CONTENT
    assert (len(server.ranges()), bytes_asked_for(server)) == (parts, len(CONTENT))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == ((0, len(CONTENT)), (len(CONTENT), len(CONTENT)))
    assert {request["Accept-Encoding"] for request in server.requests} == {"identity"}


@pytest.mark.parametrize("size", [0, 1, 500_000])
@pytest.mark.parametrize("headers", [{}, {"ETag": None}])
def test_a_small_file_takes_one_request_into_a_new_folder(server, tmp_path, size, headers):
    server.content, server.bend = CONTENT[:size], with_headers(headers)
    assert saved(download(server.url, tmp_path / "new" / "file")) == CONTENT[:size]
    assert len(server.requests) == 1


@pytest.mark.parametrize(("headers", "ranges"), [({}, [(400, 1000)]), ({"ETag": None}, [])])
def test_a_small_file_that_breaks_off_is_completed(server, path, headers, ranges):
    def cut_the_first(answer, number):
        answer.headers |= headers | {"Content-Length": None}
        answer.body = answer.body[:400] if number == 1 else answer.body

    server.content, server.bend = CONTENT[:1000], cut_the_first
    assert saved(download(server.url, path)) == CONTENT[:1000]
    assert server.ranges() == ranges


def test_split_covers_the_gaps_exactly():
    dice = random.Random(1)
    for _ in range(300):
        cuts = sorted(dice.sample(range(10 ** dice.randint(2, 11)), 2 * dice.randint(1, 5)))
        spans = split([Span(*cuts[at : at + 2]) for at in range(0, len(cuts), 2)], dice.randint(1, 64))
        starts, ends = {span.start for span in spans}, {span.end for span in spans}
        assert sorted(starts ^ ends) == cuts
        assert sum(map(len, spans)) == sum(cuts[1::2]) - sum(cuts[::2])


@pytest.mark.parametrize(
    "headers",
    [
        {"ETag": None},
        {"ETag": 'W/"1"', "Last-Modified": formatdate(0, usegmt=True)},
        {"ETag": None, "Last-Modified": formatdate(2**32, usegmt=True)},
        {"Content-Range": "bytes 0-0/*"},
    ],
)
def test_one_stream_without_a_strong_validator_and_a_size(server, path, headers):
    server.bend = with_headers(headers)
    assert saved(download(server.url, path)) == CONTENT
    assert server.ranges() == []


def test_an_old_date_is_a_validator(server, path):
    server.bend = with_headers({"ETag": None, "Last-Modified": formatdate(0, usegmt=True)})
    assert saved(download(server.url, path)) == CONTENT
    assert len(server.ranges()) == 4


@pytest.mark.parametrize("omitted_for", ["If-Range", "Range"])
def test_parts_and_resuming_need_no_date_in_each_part(server, path, omitted_for):
    def dated(answer, number):
        date = None if omitted_for in server.requests[number - 1] else formatdate(0, usegmt=True)
        answer.headers |= {"ETag": None, "Last-Modified": date}

    server.bend = dated
    with pytest.raises(ZeroDivisionError):
        download(server.url, path, 1, progress=lambda done, total: 1 / (done < total / 2))
    server.requests = []
    assert saved(download(server.url, path, 3)) == CONTENT
    assert len(server.ranges()) == 3 and bytes_asked_for(server) <= len(CONTENT) / 2


def test_a_part_with_another_date_is_never_joined(server, path):
    def changed(answer, number):
        answer.headers |= {"ETag": None, "Last-Modified": formatdate(number > 1, usegmt=True)}
        if number > 1 and answer.status == 206:
            answer.body = bytes(len(answer.body))

    server.bend = changed
    assert saved(download(server.url, path)) == CONTENT


def test_an_encoded_file_is_saved_as_sent(server, path):
    server.content, server.bend = gzip.compress(CONTENT), with_headers({"Content-Encoding": "gzip"})
    assert saved(download(server.url, path)) == server.content
    assert server.ranges() == []


def test_a_server_with_no_ranges_and_no_length(server, path):
    server.bend, seen = lambda answer, number: Answer(200, {}, CONTENT), []
    assert saved(download(server.url, path, progress=lambda *row: seen.append(row))) == CONTENT
    assert (len(server.requests), seen[0], seen[-1]) == (1, (0, None), (len(CONTENT), len(CONTENT)))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda answer: Answer(200, {}, OTHER),
        lambda answer: Answer(416, {}),
        lambda answer: Answer(206, answer.headers | {"ETag": '"other"'}, bytes(len(answer.body))),
        lambda answer: Answer(206, answer.headers | {"Content-Range": "bytes 5-9/2000003"}, answer.body),
        lambda answer: Answer(206, answer.headers | {"Content-Length": None}, b"extra" + answer.body),
    ],
)
def test_a_part_that_does_not_fit_is_never_joined(server, path, spoil):
    server.bend = lambda answer, number: spoil(answer) if number == 3 else None
    assert saved(download(server.url, path)) == CONTENT


def test_a_file_that_changes_midway_is_fetched_afresh(server, path):
    server.bend = lambda answer, number: setattr(server, "content", OTHER)
    assert saved(download(server.url, path)) == OTHER


@pytest.mark.parametrize("announced", [True, False])
def test_short_parts_are_continued(server, path, announced):
    def shorten(answer, number):
        answer.body = answer.body[:100_000]
        if announced:
            first = int(answer.headers["Content-Range"].removeprefix("bytes ").split("-")[0])
            answer.headers["Content-Range"] = f"bytes {first}-{first + len(answer.body) - 1}/{len(CONTENT)}"
            answer.headers["Content-Length"] = len(answer.body)

    server.bend = shorten
    assert saved(download(server.url, path, retries=1)) == CONTENT


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (403, 1), (204, 1), (304, 1), (503, 3)])
def test_an_error_page_is_never_saved(server, path, status, requests):
    path.write_bytes(b"old")
    server.bend = lambda answer, number: Answer(status, {}, b"error page")
    with pytest.raises(DownloadFailed, match=str(status)) as caught:
        download(server.url, path, retries=2)
    assert (caught.value.status, len(server.requests), saved(path)) == (status, requests, b"old")


@pytest.mark.parametrize("stall", [False, True])
def test_a_stream_that_is_cut_short_is_never_saved(server, path, stall):
    server.bend = lambda answer, number: Answer(200, {"Content-Length": 100}, b"half", stall)
    with pytest.raises(DownloadFailed):
        download(server.url, path, retries=1, timeout=0.1)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(server, path, as_date):
    times = []

    def busy_once(answer, number):
        times.append(time.monotonic())
        when = formatdate(time.time() + 2.1, usegmt=True) if as_date else 1
        return Answer(429, {"Retry-After": when}) if number == 2 else None

    server.bend = busy_once
    assert saved(download(server.url, path, parts=1)) == CONTENT
    assert times[2] - times[1] >= 1


def test_an_error_from_progress_stops_it_resumably_even_through_an_outage(server, path):
    interrupt(server.url, path)
    server.bend = lambda answer, number: Answer(500, {})
    with pytest.raises(DownloadFailed):
        download(server.url, path, retries=0)
    server.bend, server.requests = with_headers({}), []
    assert saved(download(server.url, path, parts=3)) == CONTENT
    assert bytes_asked_for(server) < len(CONTENT) / 2


@pytest.mark.parametrize("change", ["content", "query", "journal", "part"])
def test_nothing_doubtful_is_resumed(server, path, change):
    interrupt(server.url, path)
    journal, part = sorted(path.parent.iterdir())
    if change == "content":
        server.content = OTHER
    elif change == "query":
        server.url += "?id=2"
    elif change == "journal":
        journal.write_text(journal.read_text().replace('"gaps":[', '"gaps":[[0,1],'))
    else:
        part.unlink()
    server.requests = []
    assert saved(download(server.url, path)) == server.content
    assert bytes_asked_for(server) == len(CONTENT)


def test_resume_after_a_kill(server, path):
    program = """
import os, sys
from treadle.ingest.download import download, partial
partial.SAVE_EVERY = 0
download(*sys.argv[1:], progress=lambda done, total: done > total / 2 and os.kill(os.getpid(), 9))
"""
    assert subprocess.run([sys.executable, "-c", program, server.url, path]).returncode == -9
    assert not path.exists()
    server.requests = []
    assert saved(download(server.url, path)) == CONTENT
    assert bytes_asked_for(server) < len(CONTENT) * 0.6


def test_a_stalled_download_keeps_others_out_and_can_be_cancelled(server, path):
    async def main():
        server.bend = lambda answer, number: Answer(206, answer.headers, answer.body[:1000], stall=True)
        stalled = asyncio.Event()
        task = asyncio.create_task(
            adownload(server.url, path, progress=lambda done, total: done == 4000 and stalled.set())
        )
        await stalled.wait()
        with pytest.raises(DownloadFailed, match="Another download"):
            download(server.url, path)  # also shows that the sync call works under a running loop
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        server.bend, server.requests = with_headers({}), []
        await adownload(server.url, path)

    asyncio.run(main())
    assert (saved(path), bytes_asked_for(server)) == (CONTENT, len(CONTENT) - 4000)


def test_checksums_and_replacing_a_private_file(server, path):
    path.touch(0o600)
    with pytest.raises(ChecksumMismatch):
        download(server.url, path, checksum="sha256:" + "0" * 64)
    assert saved(path) == b""
    download(server.url, path, checksum=f"SHA256:{hashlib.sha256(CONTENT).hexdigest()}")
    assert (saved(path), path.stat().st_mode & 0o777) == (CONTENT, 0o600)


def test_a_file_too_big_for_the_disk_is_refused_at_once(server, path):
    server.bend = with_headers({"Content-Range": f"bytes 0-0/{10**17}"})
    with pytest.raises(DownloadFailed, match="free"):
        download(server.url, path)
    assert list(path.parent.iterdir()) == []


def test_credentials_stay_with_their_server_and_out_of_sight(server, path, caplog):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace("//", "//user:hunter2@")
    with FileServer(CONTENT) as mirror:
        server.bend = lambda answer, number: Answer(302, {"Location": mirror.url})
        assert saved(download(url, path, headers={"X-Key": "k"})) == CONTENT
    assert {(r["Authorization"], r["X-Key"]) for r in server.requests} == {("Basic dXNlcjpodW50ZXIy", "k")}
    assert {(r["Authorization"], r["X-Key"]) for r in mirror.requests} == {(None, None)}
    server.bend = lambda answer, number: Answer(302, {"Location": "/file"})
    with pytest.raises(DownloadFailed, match="redirects more") as caught:
        download(url, path)
    assert "hunter2" not in f"{caught.value}{caplog.text}"


def test_no_query_reaches_a_log_or_a_file_and_the_programs_own_requests_are_logged(server, path, caplog):
    caplog.set_level(logging.DEBUG)
    with FileServer(CONTENT) as mirror:
        signed = mirror.url.replace("//", "//user:SECRET@") + "?signature=SECRET"
        server.bend = lambda answer, number: Answer(302, {"Location": signed, "Set-Cookie": "session=SECRET"})
        interrupt(f"{server.url}?token=SECRET", path)
        assert not any(b"SECRET" in file.read_bytes() for file in path.parent.iterdir())
        mirror.content = b"small"
        download(mirror.url, path, progress=lambda *_: httpx2.get(f"{mirror.url}?own=1"))
    assert "SECRET" not in caplog.text and f"GET {mirror.url}?own=1" in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        Answer(403, {}),
        Answer(302, {"Location": "ftp://user:SECRET@127.0.0.1/file?SECRET"}),
        Answer(302, {"Location": "http://127.0.0.1:SECRET/"}),
        Answer(302, {"Not a name": "/file?signature=SECRET"}),
    ],
)
def test_no_secret_reaches_an_error(server, path, caplog, answer):
    caplog.set_level(logging.DEBUG)
    server.bend, url = lambda *_: answer, f"{server.url}?token=SECRET"
    with pytest.raises(DownloadFailed) as caught:
        download(url, path, retries=0)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_header_that_is_all_in_its_name_is_not_shown(server, path):
    with pytest.raises(InvalidOption) as caught:
        download(server.url, path, headers={"X-Key: SECRET": ""})
    assert "SECRET" not in str(caught.value)


def test_tls_is_verified_and_never_given_up(server, path, tmp_path_factory, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with FileServer(CONTENT, tls) as secure:
        with pytest.raises(DownloadFailed, match="CERTIFICATE_VERIFY_FAILED"):
            download(secure.url, path, retries=10**6)
        authority.cert_pem.write_to_path(pem := tmp_path_factory.mktemp("tls") / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert saved(download(secure.url, path)) == CONTENT
        secure.bend = lambda answer, number: Answer(302, {"Location": server.url})
        with pytest.raises(DownloadFailed, match="not safe"):
            download(secure.url, path)
    assert server.requests == []


@pytest.mark.parametrize(
    "options",
    [
        {"url": "file.bin"},
        {"url": None},
        {"path": "."},
        {"path": None},
        {"parts": 0},
        {"retries": -1},
        {"timeout": 0},
        {"checksum": "abc"},
        {"checksum": "crc:00"},
        {"checksum": "md5:00"},
        {"headers": {"Range": "bytes=1-2"}},
        {"headers": {"X-Key": "a\r\nb: c"}},
        {"progress": 5},
    ],
)
def test_bad_options(server, path, options):
    with pytest.raises(InvalidOption):
        download(**{"url": server.url, "path": path} | options)
    assert (server.requests, list(path.parent.iterdir())) == ([], [])


def test_the_http_client_is_loaded_only_when_needed():
    program = "import sys, treadle.ingest.download; print('httpx2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"
