//! A trace in Perfetto's own protobuf format.

mod arrows;
mod packets;
mod proto;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::Subject;
use super::labels::Labels;
use super::subject::{Record, worst_instance};
use super::tracks::{self, Group, Owner, Track, TrackKind};
use crate::analysis::cause::Cause;
use crate::plumbing::units;
use crate::trace::{Frame, Ns, ThreadId};
use arrows::{Arrows, Tip};
use packets::Packets;
use proto::*;

pub fn write(out: &mut dyn Write, subject: &Subject) -> io::Result<()> {
    let groups = tracks::groups(subject);
    let firsts = groups.iter().flat_map(|group| &group.tracks).flat_map(|it| it.records.first());
    let earliest = firsts.map(|record| record.time(subject).start).min().unwrap_or(0);
    let mut writer = Writer {
        subject,
        packets: Packets::new(out, earliest.min(subject.scope.span.hull().start))?,
        arrows: Arrows::new(subject, &groups),
        labels: Labels::default(),
        sites: FxHashMap::default(),
    };
    writer.findings()?;
    groups.iter().try_for_each(|group| writer.group(group))
}

struct Writer<'a> {
    subject: &'a Subject<'a>,
    packets: Packets<'a>,
    arrows: Arrows,
    labels: Labels,
    sites: FxHashMap<Frame, DebugAnnotation>,
}

/// Slices of one Perfetto track must nest. Where a row's do not, it takes several tracks of the
/// same name, which Perfetto shows as one.
struct Layer {
    uuid: u64,
    /// Outermost first.
    open: Vec<Record>,
}

impl Writer<'_> {
    /// One slice for each, at its worst instance.
    fn findings(&mut self) -> io::Result<()> {
        let Self { subject, packets, .. } = self;
        for (finding, rank) in subject.diagnosis.findings.iter().zip(1..) {
            let (worst, _) = worst_instance(finding);
            let mut name = format!("{rank}. {}", Cause::join(&finding.causes));
            if finding.has_fix() {
                let unit = subject.findings().unit(finding.gain);
                name += &format!(": a fix gains {}{unit}", units::duration(finding.gain.shown_ns));
            }
            let track = TrackDescriptor { name: "Findings".into(), ..Default::default() };
            let uuid = packets.track(track)?;
            let mut event = packets.named_event(SLICE_BEGIN, "finding", &name);
            let story = subject.findings().story(finding).plain().join(" ");
            event.debug_annotations.push(packets.text_argument("explanation", &story));
            packets.event(uuid, worst.start, event)?;
            packets.end_slice(uuid, worst.end)?;
        }
        Ok(())
    }

    fn group(&mut self, group: &Group) -> io::Result<()> {
        let mut descriptor = TrackDescriptor::default();
        if let Owner::Process(id) = group.owner {
            let process = &self.subject.trace.processes[id];
            let (pid, process_name) = (process.pid as i32, process.name.clone());
            descriptor.process = Some(ProcessDescriptor { pid, process_name });
        } else {
            (descriptor.name, descriptor.child_ordering) = (group.name.clone(), EXPLICIT_ORDER);
        }
        let parent = self.packets.track(descriptor)?;
        if let Owner::Gpu(_) = group.owner {
            self.concurrency(group, parent)?;
        }
        let mut latest_thread = None;
        for track in &group.tracks {
            let (parent, name) = match track.kind {
                TrackKind::Calls(id) | TrackKind::Ranges(id, _) => {
                    let uuid = match latest_thread {
                        Some((latest, uuid)) if latest == id => uuid,
                        _ => self.thread(id)?,
                    };
                    latest_thread = Some((id, uuid));
                    (uuid, format!("{} {}", track.name, track.note(self.subject.trace)))
                }
                _ => (parent, track.name.clone()),
            };
            self.slices(
                track,
                TrackDescriptor { name, parent_uuid: Some(parent), ..Default::default() },
            )?;
        }
        Ok(())
    }

    fn thread(&mut self, id: ThreadId) -> io::Result<u64> {
        let thread = &self.subject.trace.threads[id];
        let thread = Some(ThreadDescriptor {
            pid: self.subject.trace.processes[thread.process].pid as i32,
            tid: thread.tid as i64,
            thread_name: thread.name.clone(),
        });
        self.packets.track(TrackDescriptor { thread, ..Default::default() })
    }

    /// A counter of the operations that run at once.
    fn concurrency(&mut self, group: &Group, parent: u64) -> io::Result<()> {
        let uuid = self.packets.track(TrackDescriptor {
            name: "running at once".into(),
            parent_uuid: Some(parent),
            counter: Some(CounterDescriptor {}),
            ..Default::default()
        })?;
        let streams = group.tracks.iter().filter(|it| matches!(it.kind, TrackKind::Stream(_)));
        let mut ops = Vec::from_iter(streams.flat_map(|track| track.records.iter().copied()));
        // Unfinished work may never have started.
        ops.retain(|op| !matches!(op, Record::Unfinished(_)));
        ops.sort_unstable();
        let mut count = |time: Ns, running: usize| {
            let counter_value = Some(running as i64);
            self.packets.event(
                uuid,
                time,
                TrackEvent { r#type: COUNTER, counter_value, ..Default::default() },
            )
        };
        let mut ends = BinaryHeap::new();
        for next in ops.iter().map(|op| Some(op.time(self.subject))).chain([None]) {
            while let Some(&Reverse(end)) = ends.peek()
                && next.is_none_or(|next| end <= next.start)
            {
                ends.pop();
                count(end, ends.len())?;
            }
            if let Some(time) = next {
                ends.push(Reverse(time.end));
                count(time.start, ends.len())?;
            }
        }
        Ok(())
    }

    fn slices(&mut self, track: &Track, mut descriptor: TrackDescriptor) -> io::Result<()> {
        let mut layers: Vec<Layer> = Vec::new();
        // The layers after the first, which most rows never need, by the latest end that fits.
        let mut by_room = BTreeSet::<(Ns, usize)>::new();
        for &record in &track.records {
            let time = record.time(self.subject);
            layers.iter_mut().take(1).try_for_each(|first| self.close(first, time.start))?;
            while let Some(&(_, at)) = by_room.first().filter(|(room, _)| *room <= time.start) {
                by_room.pop_first();
                self.close(&mut layers[at], time.start)?;
                by_room.insert((self.room(&layers[at]), at));
            }
            let at = if layers.first().is_some_and(|first| time.end <= self.room(first)) {
                0
            } else if let Some(&(room, at)) = by_room.range((time.end, 0)..).next() {
                by_room.remove(&(room, at));
                at
            } else {
                let uuid = self.packets.track(descriptor.clone())?;
                descriptor.sibling_order_rank.get_or_insert(uuid as i32);
                layers.push(Layer { uuid, open: Vec::new() });
                layers.len() - 1
            };
            let event = self.beginning(record);
            self.packets.event(layers[at].uuid, time.start, event)?;
            layers[at].open.push(record);
            if at > 0 {
                by_room.insert((time.end, at));
            }
        }
        layers.iter_mut().try_for_each(|layer| self.close(layer, Ns::MAX))
    }

    /// The latest end with which a slice still nests in the layer.
    fn room(&self, layer: &Layer) -> Ns {
        layer.open.last().map_or(Ns::MAX, |outer| outer.time(self.subject).end)
    }

    /// Ends the slices that are over by `now`.
    fn close(&mut self, layer: &mut Layer, now: Ns) -> io::Result<()> {
        while let Some(record) = layer.open.pop_if(|it| it.time(self.subject).end <= now) {
            let end = record.time(self.subject).end;
            let terminating_flow_ids = Vec::from_iter(self.arrows.at(record, Tip::ReachesEnd));
            if !terminating_flow_ids.is_empty() {
                let mark = self.packets.named_event(INSTANT, "return", "returns");
                self.packets.event(layer.uuid, end, TrackEvent { terminating_flow_ids, ..mark })?;
            }
            self.packets.end_slice(layer.uuid, end)?;
        }
        Ok(())
    }

    fn beginning(&mut self, record: Record) -> TrackEvent {
        let Self { subject, packets, arrows, labels, sites } = self;
        let position = labels.position(subject, record);
        let label = &labels.all[position as usize];
        let mut event = packets.named_event(SLICE_BEGIN, label.style, &label.name);
        event.flow_ids.extend(arrows.at(record, Tip::Leaves));
        event.terminating_flow_ids.extend(arrows.at(record, Tip::ReachesStart));

        let arguments = &mut event.debug_annotations;
        let mut gap_cause = None;
        if let Record::Op(op) = record {
            arguments.push(packets.number_argument("op", op.number() as u64));
            gap_cause = subject.gap_before(op).map(|(_, cause)| cause);
        }
        let held_by = subject.wait(record).and_then(|wait| wait.reason.cause);
        let texts = [
            ("full name", label.full.as_deref()),
            ("state", label.is_open.then_some("never returned")),
            ("gap before it", gap_cause.map(|cause| cause.name())),
            ("cause of its wait", held_by.map(|cause| cause.name())),
        ];
        let facts = label.facts.iter().map(|(key, value)| (*key, Some(value.as_str())));
        for (key, value) in texts.into_iter().chain(facts) {
            arguments.extend(value.map(|value| packets.text_argument(key, value)));
        }
        if let Some(frame) = subject.place(record).and_then(|place| place.site) {
            let site = || packets.text_argument("site", &subject.trace.frame_site(&frame));
            arguments.push(*sites.entry(frame).or_insert_with(site));
        }
        event
    }
}
