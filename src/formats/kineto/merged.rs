//! Takes apart a file into which the traces of several ranks were merged.
//!
//! Tools label each `pid` (`[TP01] 0`), shift it by a multiple of the rank, replace it by the rank,
//! or leave it alone. Host events then differ by their `pid`. A GPU event has only its device's
//! there, and device numbers and correlations repeat from rank to rank.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kinds::Category;
use super::records::KinetoReader;
use super::threads::{digit_runs, own_number};
use crate::formats::capture::Capture;
use crate::formats::chrome::{Event, Raw, Sink, documents};
use crate::trace::Counter;

/// Notices, at little cost, that a document is not one process's.
#[derive(Default)]
pub struct Lanes {
    caller: Option<Vec<u8>>,
    has_other_caller: bool,
    by_device: FxHashMap<Option<u32>, Vec<u8>>,
    has_device_twice: bool,
}

impl Lanes {
    pub fn see(&mut self, event: &Event) {
        let pid = event.pid.0;
        match Category::of(event) {
            Some(Category::Call) => {
                self.has_other_caller |= self.caller.get_or_insert_with(|| pid.into()) != pid;
            }
            Some(Category::Kernel) if self.caller.is_none() => {
                let device = event.device.id().or(event.pid.id());
                let first = self.by_device.entry(device).or_insert_with(|| pid.into());
                self.has_device_twice |= first != pid;
            }
            _ => {}
        }
    }

    pub fn are_of_several(&self) -> bool {
        self.has_other_caller || self.has_device_twice && self.caller.is_none()
    }
}

/// The ranks of each document, and none for those that are not merged.
pub fn read<R: Read + Send>(
    open: impl Fn() -> Result<R>,
    is_merged: &[bool],
) -> Result<Vec<Vec<Capture>>> {
    let indexes = documents(open()?, EventIndex::default)?;
    let routers = indexes.into_iter().zip(is_merged).map(|(index, &is_merged)| {
        if is_merged { index.into_router() } else { Ok(Router::default()) }
    });
    let mut routers = routers.collect::<Result<Vec<_>>>()?.into_iter();
    let routers = documents(open()?, || routers.next().unwrap_or_default())?;
    ensure!(routers.len() == is_merged.len(), "the file changed while it was read");
    Ok(routers.into_iter().map(Router::finish).collect())
}

/// All the events that have one `pid`.
struct Lane {
    pid: String,
    /// As an argument of its events states it.
    rank: Option<u32>,
}

struct IndexedEvent {
    lane: usize,
    category: Option<Category>,
    correlation: u32,
}

impl IndexedEvent {
    fn is_operation(&self) -> bool {
        self.category.is_some_and(Category::is_operation)
    }

    fn is_call(&self) -> bool {
        self.category == Some(Category::Call)
    }

    fn is_on_host(&self) -> bool {
        matches!(self.category, Some(Category::Call | Category::Range | Category::PythonFunction))
    }
}

#[derive(Default)]
struct EventIndex {
    lanes: Vec<Lane>,
    by_pid: FxHashMap<Vec<u8>, usize>,
    /// One for each event, in the file's order.
    events: Vec<IndexedEvent>,
}

impl Sink for EventIndex {
    fn add(&mut self, event: &Event) -> Result<()> {
        let lane = self.by_pid.get(event.pid.0).copied().unwrap_or_else(|| {
            self.lanes.push(Lane { pid: event.pid.text().into(), rank: None });
            *self.by_pid.entry(event.pid.0.into()).or_insert(self.lanes.len() - 1)
        });
        self.lanes[lane].rank = self.lanes[lane].rank.or(event.rank.id());
        let correlation = event.correlation.id().unwrap_or(0);
        self.events.push(IndexedEvent { lane, category: Category::of(event), correlation });
        Ok(())
    }
}

/// For each event, the lane of the process that it belongs to.
type Owners = Vec<Option<usize>>;

impl EventIndex {
    fn into_router(self) -> Result<Router> {
        let hosts = self.lanes_with(IndexedEvent::is_call);
        let mut owners = self.owners(&hosts)?;
        // Operations whose call is missing go with the rest of their lane.
        let mut usual = vec![None; self.lanes.len()];
        for (event, &owner) in self.events.iter().zip(&owners) {
            usual[event.lane] = usual[event.lane].or(owner);
        }
        let unclaimed = self.lanes_with(|event| event.is_operation() || event.is_on_host());
        for (IndexedEvent { lane, .. }, owner) in self.events.iter().zip(&mut owners) {
            let own = Some(*lane).filter(|lane| unclaimed.contains(lane));
            *owner = own.filter(|lane| hosts.contains(lane)).or(*owner).or(usual[*lane]).or(own);
        }
        let processes = Vec::from_iter(BTreeSet::from_iter(owners.iter().flatten().copied()));
        let lanes = Vec::from_iter(processes.iter().map(|&lane| &self.lanes[lane]));
        let position = |lane| processes.binary_search(&lane).ok();
        let owners = Vec::from_iter(owners.into_iter().map(|owner| position(owner?))).into_iter();
        let ranks = name(&lanes).into_iter().map(|(name, rank)| (name, rank, KinetoReader::new()));
        Ok(Router { owners, ranks: ranks.collect() })
    }

    fn lanes_with(&self, is_wanted: impl Fn(&IndexedEvent) -> bool) -> BTreeSet<usize> {
        self.events.iter().filter(|event| is_wanted(event)).map(|event| event.lane).collect()
    }

    /// By the surest sign of those that give most processes some GPU work.
    fn owners(&self, hosts: &BTreeSet<usize>) -> Result<Owners> {
        let gpus = &self.lanes_with(IndexedEvent::is_operation) - hosts;
        if gpus.is_empty() || hosts.is_empty() {
            return Ok(self.by_label(hosts));
        }
        let served = |owners: &Owners| {
            let operations =
                self.events.iter().zip(owners).filter(|(event, _)| event.is_operation());
            FxHashSet::from_iter(operations.filter_map(|(_, owner)| *owner)).len()
        };
        let signs = [
            Some(self.by_label(hosts)),
            self.by_correlation(),
            self.by_position(hosts),
            self.by_order(hosts, &gpus),
        ];
        let best = signs.into_iter().flatten().rev().max_by_key(served).unwrap_or_default();
        ensure!(
            served(&best) > 0,
            "it merges the traces of {} processes, and does not tell which of them each GPU event \
             belongs to; give the ranks' own files instead",
            hosts.len()
        );
        Ok(best)
    }

    /// The same text stands around the number in each `pid` of a rank.
    fn by_label(&self, hosts: &BTreeSet<usize>) -> Owners {
        fn around(pid: &str, number: std::ops::Range<usize>) -> (&str, &str) {
            (pid[..number.start].trim_end_matches('-'), &pid[number.end..])
        }
        let mut labels = FxHashMap::default();
        for &host in hosts {
            let pid = &self.lanes[host].pid;
            if let Some(number) = own_number(pid.as_bytes()) {
                labels
                    .entry(around(pid, number))
                    .and_modify(|owner| *owner = None)
                    .or_insert(Some(host));
            }
        }
        labels.remove(&("", ""));
        let owners = Vec::from_iter(self.lanes.iter().map(|Lane { pid, .. }| {
            digit_runs(pid.as_bytes()).find_map(|number| *labels.get(&around(pid, number))?)
        }));
        self.events.iter().map(|event| owners[event.lane]).collect()
    }

    /// No two processes have the same correlation.
    fn by_correlation(&self) -> Option<Owners> {
        let mut callers = FxHashMap::default();
        for call in self.events.iter().filter(|event| event.is_call() && event.correlation != 0) {
            if *callers.entry(call.correlation).or_insert(call.lane) != call.lane {
                return None;
            }
        }
        Some(self.events.iter().map(|event| callers.get(&event.correlation).copied()).collect())
    }

    /// The ranks' events follow each other in the file, unmixed.
    fn by_position(&self, hosts: &BTreeSet<usize>) -> Option<Owners> {
        let host = |event: &IndexedEvent| {
            Some(event.lane).filter(|lane| event.is_on_host() && hosts.contains(lane))
        };
        let mut turns = Vec::from_iter(self.events.iter().filter_map(host));
        turns.dedup();
        if turns.len() != hosts.len() {
            return None;
        }
        let mut records =
            self.events.iter().filter(|event| event.is_operation() || event.is_on_host());
        let is_led_by_gpu = records.next()?.is_operation() && records.next_back()?.is_on_host();
        let follow = |last: &mut usize, event: &IndexedEvent| {
            *last = host(event).unwrap_or(*last);
            Some(Some(*last))
        };
        if !is_led_by_gpu {
            return Some(self.events.iter().scan(turns[0], follow).collect());
        }
        let mut owners = Vec::from_iter(self.events.iter().rev().scan(*turns.last()?, follow));
        owners.reverse();
        Some(owners)
    }

    /// Each process has one GPU, and both are numbered in the order of the ranks.
    fn by_order(&self, hosts: &BTreeSet<usize>, gpus: &BTreeSet<usize>) -> Option<Owners> {
        let sorted = |lanes: &BTreeSet<usize>| {
            let mut lanes = Vec::from_iter(lanes.iter().copied());
            lanes.sort_by_key(|&lane| (self.lanes[lane].pid.len(), &self.lanes[lane].pid));
            lanes
        };
        let owners = FxHashMap::from_iter(sorted(gpus).into_iter().zip(sorted(hosts)));
        (hosts.len() == gpus.len())
            .then(|| self.events.iter().map(|event| owners.get(&event.lane).copied()).collect())
    }
}

/// The name of each process, and its rank where the file states it.
fn name(lanes: &[&Lane]) -> Vec<(String, Option<u32>)> {
    let label = |lane: &&Lane| {
        let mut label = lane.pid.clone();
        label.replace_range(own_number(label.as_bytes()).unwrap_or_default(), "");
        label.trim_matches(|c: char| !c.is_alphanumeric()).to_owned()
    };
    let labels = Vec::from_iter(lanes.iter().map(label));
    let is_labelled = BTreeSet::from_iter(&labels).len() == lanes.len();
    let named = lanes.iter().zip(labels).map(|(lane, label)| {
        let name = if is_labelled && !label.is_empty() { label } else { lane.pid.clone() };
        let numbers = Vec::from_iter(digit_runs(name.as_bytes()));
        let rank = match &numbers[..] {
            [only] if name != lane.pid || name.to_lowercase().contains("rank") => {
                name[only.clone()].parse().ok()
            }
            _ => None,
        };
        (name, lane.rank.or(rank))
    });
    named.collect()
}

#[derive(Default)]
struct Router {
    /// For each event, its place in `ranks`.
    owners: std::vec::IntoIter<Option<usize>>,
    ranks: Vec<(String, Option<u32>, KinetoReader)>,
}

impl Router {
    fn finish(self) -> Vec<Capture> {
        let captures = self.ranks.into_iter().map(|(name, rank, records)| {
            let mut capture = Capture { name: name.into(), ..records.finish() };
            // The header is that of one of the files.
            capture.trace.origin.rank = rank;
            capture
        });
        captures.collect()
    }
}

impl Sink for Router {
    fn describe(&mut self, key: &[u8], value: Raw) {
        self.ranks.iter_mut().for_each(|(.., records)| records.describe(key, value));
    }

    fn add(&mut self, event: &Event) -> Result<()> {
        if let Some(owner) = self.owners.next().flatten() {
            self.ranks[owner].2.add(event);
        }
        Ok(())
    }

    fn count(&mut self, counter: Counter) {
        self.ranks.iter_mut().for_each(|(.., records)| records.count(counter));
    }
}
