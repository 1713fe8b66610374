//! Writes packets, and each text only once.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::proto::*;
use crate::trace::Ns;

pub struct Packets<'a> {
    out: &'a mut dyn Write,
    /// Added to every time, since Perfetto has no negative ones.
    shift: Ns,
    buffer: Vec<u8>,
    track_count: u64,
    ids: [FxHashMap<String, u64>; 4],
    /// Texts that the next event is the first to use.
    news: Option<InternedData>,
}

#[derive(Clone, Copy)]
pub enum Text {
    Category,
    Name,
    Key,
    Value,
}

impl<'a> Packets<'a> {
    pub fn new(out: &'a mut dyn Write, earliest: Ns) -> io::Result<Self> {
        let mut packets = Self {
            out,
            shift: (-earliest).max(0),
            buffer: Vec::new(),
            track_count: 0,
            ids: Default::default(),
            news: None,
        };
        packets.write(TracePacket { sequence_flags: STATE_CLEARED, ..Default::default() })?;
        Ok(packets)
    }

    pub fn intern(&mut self, kind: Text, text: &str) -> u64 {
        let ids = &mut self.ids[kind as usize];
        if let Some(&iid) = ids.get(text) {
            return iid;
        }
        let iid = ids.len() as u64 + 1;
        ids.insert(text.to_owned(), iid);
        let news = self.news.get_or_insert_default();
        let list = match kind {
            Text::Category => &mut news.event_categories,
            Text::Name => &mut news.event_names,
            Text::Key => &mut news.debug_annotation_names,
            Text::Value => &mut news.debug_annotation_string_values,
        };
        list.push(InternedText { iid, text: text.to_owned() });
        iid
    }

    pub fn text_argument(&mut self, key: &str, value: &str) -> DebugAnnotation {
        DebugAnnotation {
            name_iid: self.intern(Text::Key, key),
            string_value_iid: Some(self.intern(Text::Value, value)),
            uint_value: None,
        }
    }

    pub fn number_argument(&mut self, key: &str, value: u64) -> DebugAnnotation {
        let name_iid = self.intern(Text::Key, key);
        DebugAnnotation { name_iid, uint_value: Some(value), string_value_iid: None }
    }

    /// The start of a slice, or an instant.
    pub fn named_event(&mut self, r#type: u32, category: &str, name: &str) -> TrackEvent {
        TrackEvent {
            r#type,
            category_iids: Some(self.intern(Text::Category, category)),
            name_iid: Some(self.intern(Text::Name, name)),
            ..Default::default()
        }
    }

    /// Returns its id. Siblings are shown in the order in which they were added.
    pub fn track(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        self.track_count += 1;
        let uuid = self.track_count;
        let sibling_order_rank = track.sibling_order_rank.or(Some(uuid as i32));
        let track_descriptor = Some(TrackDescriptor { uuid, sibling_order_rank, ..track });
        self.write(TracePacket { track_descriptor, ..Default::default() })?;
        Ok(uuid)
    }

    pub fn event(&mut self, track_uuid: u64, time: Ns, event: TrackEvent) -> io::Result<()> {
        let packet = TracePacket {
            timestamp: Some((time + self.shift) as u64),
            track_event: Some(TrackEvent { track_uuid, ..event }),
            interned_data: self.news.take(),
            sequence_flags: NEEDS_STATE,
            ..Default::default()
        };
        self.write(packet)
    }

    pub fn end_slice(&mut self, track_uuid: u64, time: Ns) -> io::Result<()> {
        self.event(track_uuid, time, TrackEvent { r#type: SLICE_END, ..Default::default() })
    }

    fn write(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        self.buffer.clear();
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }
}
