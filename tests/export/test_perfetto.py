"""Reads `cuwhy export` back with Perfetto's own message definitions."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from support import ROOT, cuwhy, kineto, nsys, report

WORK = ("kernel", "copy", "memset", "graph")


@dataclass
class Slice:
    track: str
    category: str
    name: str
    start: int
    end: int
    arguments: dict[str, str | int]


class Exported:
    """The slices, arrows and counter values of a file, in which every reference must resolve."""

    def __init__(self, path: Path) -> None:
        trace = Trace.FromString(path.read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == size, "the file has fields that Perfetto does not define"

        self.slices: list[Slice] = []
        self.counts: list[int] = []
        tracks: dict[int, str] = {}
        texts: dict[str, dict[int, str]] = defaultdict(dict)
        begun: dict[int, list[Slice]] = defaultdict(list)
        latest: dict[int, int] = defaultdict(int)
        sources: dict[int, Slice] = {}
        targets: dict[int, Slice] = {}
        for packet in trace.packet:
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert not track.HasField("parent_uuid") or track.parent_uuid in tracks
                tracks[track.uuid] = track.name
            for field, entries in packet.interned_data.ListFields():
                for entry in entries:
                    text = entry.name if hasattr(entry, "name") else entry.str.decode()
                    texts[field.name][entry.iid] = text
            if not packet.HasField("track_event"):
                continue
            event, now = packet.track_event, packet.timestamp
            assert now >= latest[event.track_uuid], "slices of one track must nest"
            latest[event.track_uuid] = now
            if event.type == TrackEvent.TYPE_COUNTER:
                self.counts.append(event.counter_value)
            elif event.type == TrackEvent.TYPE_SLICE_END:
                begun[event.track_uuid].pop().end = now
            else:
                arguments: dict[str, str | int] = {
                    texts["debug_annotation_names"][argument.name_iid]: argument.uint_value
                    or texts["debug_annotation_string_values"][argument.string_value_iid]
                    for argument in event.debug_annotations
                }
                category = texts["event_categories"][event.category_iids[0]]
                name = texts["event_names"][event.name_iid]
                item = Slice(tracks[event.track_uuid], category, name, now, now, arguments)
                self.slices.append(item)
                sources.update(dict.fromkeys(event.flow_ids, item))
                targets.update(dict.fromkeys(event.terminating_flow_ids, item))
                if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                    begun[event.track_uuid].append(item)
        assert not any(begun.values())
        assert sources.keys() == targets.keys()
        self.arrows = [(sources[flow], targets[flow]) for flow in sources]

    def of(self, *categories: str) -> list[Slice]:
        return [item for item in self.slices if item.category in categories]


def export(trace: Path, folder: Path, *arguments: str) -> Exported:
    cuwhy("export", trace, "-o", folder / "out.pftrace", *arguments)
    return Exported(folder / "out.pftrace")


@pytest.mark.parametrize(
    "trace",
    [
        nsys("pipeline.bad"),
        nsys("readback.bad_one"),
        nsys("graph_then_copy.bad"),
        nsys("graph_then_copy.bad.nodes"),
        nsys("two_processes"),
        ROOT / "fixtures/kineto/train.bad.json.gz",
    ],
    ids=lambda trace: trace.name,
)
def test_holds_every_record(trace: Path, tmp_path: Path) -> None:
    exported = export(trace, tmp_path)
    (device,) = report(trace)["devices"]
    counts = Counter(item.category for item in exported.slices)
    assert (counts["kernel"], counts["copy"], counts["memset"]) == (
        device["kernels"],
        device["copies"],
        device["memsets"],
    )
    assert sum(item.end - item.start for item in exported.of("idle")) == device["idle_ns"]

    cuwhy("export", trace, "-o", tmp_path / "out.sqlite")
    with closing(sqlite3.connect(tmp_path / "out.sqlite")) as database:
        for view, categories in [
            ("ops", WORK),
            ("calls", ("call", "wait")),
            ("ranges", ("range", "operator")),
        ]:
            stored = database.execute(f"SELECT start_ns, end_ns FROM {view}").fetchall()
            times = [(item.start, item.end) for item in exported.of(*categories)]
            assert sorted(times) == sorted(stored)
    assert all(source.start < target.start for source, target in exported.arrows)


def test_shows_launches_waits_and_causes(tmp_path: Path) -> None:
    exported = export(nsys("readback_loop.bad"), tmp_path, "--range", "work")
    arrows = Counter((source.name, target.name) for source, target in exported.arrows)
    assert arrows["cudaLaunchKernel", "stage1"] == 200
    assert arrows["cudaMemcpyAsync", "4 B DtoH"] == 200
    assert arrows["4 B DtoH", "returns"] >= 200
    assert len({item.track for item in exported.of(*WORK)}) == 4
    assert max(exported.counts) == 1
    idle: Counter[str] = Counter()
    for item in exported.of("idle"):
        idle[item.name] += item.end - item.start
    gaps = json.loads(cuwhy("gaps", nsys("readback_loop.bad"), "--range", "work", "--json"))
    assert idle == {row["cause"]: row["idle_ns"] for row in gaps["idle_by_cause"]}
    assert idle.most_common(1)[0][0] == "small-readback"
    assert exported.of("finding")[0].name.startswith("1. small-readback")


def test_ranges_that_cross_keep_their_times(tmp_path: Path) -> None:
    ranges = [(0, 2000), (500, 1500), (1000, 3500), (1200, 1300), (1400, 4000)]
    exported = export(kineto(tmp_path / "in.json", "step", ranges), tmp_path)
    assert sorted((item.start // 1000, item.end // 1000) for item in exported.of("range")) == ranges


def test_redaction_leaves_no_name(tmp_path: Path) -> None:
    trace = kineto(tmp_path / "in.json", "secret_sauce", [(0, 4000)])
    exported = export(trace, tmp_path, "--redact", "--range", "secret_sauce")
    assert len(exported.of("kernel")) == 3
    assert b"secret" not in (tmp_path / "out.pftrace").read_bytes()
    assert "secret" in json.dumps(report(trace))


def test_unfinished_work_does_not_count_as_running(tmp_path: Path) -> None:
    hung = ROOT / "fixtures/ranks/skip/0.sqlite.gz"
    exported = export(hung, tmp_path)
    (device,) = report(hung)["devices"]
    finished = device["kernels"] + device["copies"] + device["memsets"]
    assert len(exported.of(*WORK)) > finished
    assert len(exported.counts) == 2 * finished
