//! Call stacks, on a budget.
//!
//! Every call from a known site gets its exact stack, and the budget is spent only on new sites
//! and on Python frames.

use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::modules::{self, Module};
use crate::sys::{FastHasher, FastMap, lock};
use crate::thread::Log;
use crate::tracer::{TABLE_LIMIT, Tracer};
use crate::unwind::Unwound;
use crate::{format, python};

const SITES_PER_THREAD: usize = 4096;
const SITES_PER_DEPTH: usize = 64;

/// A thread may spend this part of its time on stacks, and start with some in hand.
const BUDGET_DIVISOR: u64 = 100;
const ALLOWANCE_NS: i64 = 20_000_000;
/// Once spent, the budget is saved up for a burst that reaches every site of a loop.
const BURST_NS: i64 = 500_000;
/// Beyond this, the time went into reading unwind tables from disk, which happens once.
const LARGEST_CHARGE_NS: u64 = 100_000;

/// The stacks that the spool has.
#[derive(Default)]
pub struct Table {
    ids: Mutex<FastMap<u64, u32>>,
    last_id: AtomicU32,
    modules: Mutex<Vec<Module>>,
}

#[derive(Default)]
pub struct Sampler {
    /// By stack pointer, the most recently used first.
    sites: FastMap<usize, Vec<Site>>,
    site_count: usize,
    /// Beyond the allowance, new sites are still unwound until the debt is as large again.
    spent: i64,
    settled_at: u64,
    is_saving: bool,
}

struct Site {
    frames: Unwound,
    hash: u64,
    /// The finished stack, if no Python frames go with it.
    plain: Option<u32>,
    /// Many Python stacks share a site, and finding its modules means visiting every library.
    has_modules_defined: bool,
}

impl Sampler {
    /// Returns the stack's id, or zero when the budget is spent. At a known site, one that
    /// `is_needed` is taken whatever the budget.
    #[inline(never)]
    pub fn take(&mut self, log: &mut Log, is_needed: bool) -> u32 {
        let marker = 0_u8;
        let depth = std::hint::black_box(&raw const marker) as usize;
        let known = self.sites.get_mut(&depth).and_then(|sites| {
            let index = sites.iter().position(|site| site.frames.is_current())?;
            sites[..=index].rotate_right(1);
            Some(sites[0].plain)
        });
        if let Some(Some(id)) = known {
            return id;
        }
        let start = log.now();
        let is_free = is_needed && known.is_some();
        if !(is_free || self.can_afford(start, known.is_none())) {
            return 0;
        }
        if known.is_none() {
            self.remember(depth, Site::unwind(depth));
        }
        let site = self.sites.get_mut(&depth).and_then(|sites| sites.first_mut());
        let id = site.map_or(0, |site| log.tracer.stacks.intern(log.tracer, site));
        let end = log.now();
        if !is_free {
            self.spent += end.saturating_sub(start).min(LARGEST_CHARGE_NS) as i64;
        }
        log.record_overhead(start, end);
        id
    }

    fn can_afford(&mut self, now: u64, is_new: bool) -> bool {
        let earned = now.saturating_sub(self.settled_at) / BUDGET_DIVISOR;
        (self.spent, self.settled_at) = ((self.spent - earned as i64).max(0), now);
        self.is_saving = self.spent > ALLOWANCE_NS - if self.is_saving { BURST_NS } else { 0 };
        !self.is_saving || is_new && self.spent < 3 * ALLOWANCE_NS
    }

    fn remember(&mut self, depth: usize, site: Site) {
        self.site_count += 1;
        if self.site_count > SITES_PER_THREAD {
            (self.sites, self.site_count) = Default::default();
        }
        let sites = self.sites.entry(depth).or_default();
        sites.retain(|site| site.frames.can_be_recognised());
        sites.truncate(SITES_PER_DEPTH - 1);
        sites.insert(0, site);
    }
}

impl Site {
    fn unwind(depth: usize) -> Self {
        let (frames, mut hasher) = (Unwound::take(depth), FastHasher::default());
        frames.returns.hash(&mut hasher);
        Self { frames, hash: hasher.finish(), plain: None, has_modules_defined: false }
    }
}

impl Table {
    fn intern(&self, tracer: &Tracer, site: &mut Site) -> u32 {
        let (mut hasher, mut has_python) = (FastHasher::default(), false);
        site.hash.hash(&mut hasher);
        python::frames(python::MOST_FRAMES, &mut |frame| {
            (frame.file, frame.function, frame.line).hash(&mut hasher);
            has_python = true;
        });
        let known = lock(&self.ids).get(&hasher.finish()).copied();
        let id = known.unwrap_or_else(|| self.define(tracer, site, hasher.finish()));
        site.plain = (!has_python).then_some(id);
        id
    }

    fn define(&self, tracer: &Tracer, site: &mut Site, hash: u64) -> u32 {
        let mut python = Vec::new();
        python::frames(python::MOST_FRAMES, &mut |frame| {
            let [file, function] = [frame.file, frame.function].map(|t| tracer.text(t.as_bytes()));
            python.extend([file, function, frame.line].map(u64::from));
        });
        if !std::mem::replace(&mut site.has_modules_defined, true) {
            self.define_modules(tracer, site);
        }
        let id = self.last_id.fetch_add(1, Relaxed).wrapping_add(1);
        tracer.define(&format::Stack { id, returns: site.frames.returns.clone(), python });
        let mut ids = lock(&self.ids);
        if ids.len() >= TABLE_LIMIT {
            ids.clear();
        }
        ids.insert(hash, id);
        id
    }

    fn define_modules(&self, tracer: &Tracer, site: &Site) {
        let holding = modules::holding(&site.frames.returns);
        let mut defined = lock(&self.modules);
        for module in holding {
            if !defined.contains(&module) {
                define_module(&module, tracer);
                defined.retain(|other| other.end <= module.start || module.end <= other.start);
                defined.push(module);
            }
        }
    }
}

fn define_module(module: &Module, tracer: &Tracer) {
    let (path, size, modified) = module.file();
    tracer.define(&format::Module {
        start: module.start,
        end: module.end,
        bias: module.bias,
        path: path.as_os_str().as_bytes(),
        build_id: &module.build_id,
        size,
        modified,
    });
}
