//! Call stacks, on a budget.
//!
//! Every call from a known site gets its exact stack, and the budget is spent only on new sites
//! and on Python frames.

use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::calls::runtime::Locations;
use crate::functions::Function;
use crate::modules::{self, Module};
use crate::stack_cache::{CachedStack, StackCache};
use crate::sys::{FastHasher, FastMap, lock};
use crate::thread::ThreadLog;
use crate::tracer::{TABLE_LIMIT, Tracer};
use crate::unwind::Unwound;
use crate::{format, python};

/// A thread may spend this part of its time on stacks, and start with some in hand.
const BUDGET_DIVISOR: u64 = 100;
const ALLOWANCE_NS: i64 = 20_000_000;
/// New sites are unwound for longer, since their calls have no earlier stack to borrow.
const NEW_SITE_ALLOWANCE_NS: i64 = 60_000_000;
/// Once spent, the budget is saved up for a burst that reaches every site of a loop.
const BURST_NS: i64 = 500_000;
/// Beyond this, the time went into reading unwind tables from disk, which happens once.
const LARGEST_CHARGE_NS: u64 = 100_000;

/// The stacks that the spool has.
#[derive(Default)]
pub struct StackIds {
    ids: Mutex<FastMap<u64, u32>>,
    last_id: AtomicU32,
    modules: Mutex<Vec<Module>>,
}

#[derive(Default)]
pub struct ThreadStacks {
    sites: StackCache<CallSite>,
    /// The latest call was at a new site, and the budget was spent.
    is_lost: bool,
    /// Finished stacks, by their site and the position of the Python interpreter.
    with_python: FastMap<(usize, u64), u32>,
    /// The time that stacks took, less what the thread has earned since.
    spent: i64,
    settled_at: u64,
    is_saving: bool,
}

/// What is known of a native stack from which the thread has called CUDA.
#[derive(Default)]
struct CallSite {
    hash: u64,
    /// The finished stack, if no Python frames go with it.
    plain: Option<u32>,
    /// Many Python stacks share a site, and finding its modules means visiting every library.
    has_modules_defined: bool,
    /// The function of the runtime that is on the stack, once that has been asked.
    runtime: Option<Option<&'static Function>>,
}

impl ThreadStacks {
    /// Returns the stack's id, or zero when the budget is spent. At a known site, one that
    /// `is_needed` is taken whatever the budget.
    #[inline(never)]
    pub fn take(&mut self, log: &mut ThreadLog, is_needed: bool) -> u32 {
        let marker = 0_u8;
        let depth = std::hint::black_box(&raw const marker) as usize;
        let is_known = self.sites.find(depth);
        self.is_lost = !is_known;
        if is_known && let Some(id) = self.sites.last().and_then(|site| site.data.plain) {
            return id;
        }
        let is_free = is_needed && is_known;
        if is_free && let Some(&id) = self.python_key().and_then(|key| self.with_python.get(&key)) {
            return id;
        }
        let start = log.now();
        if !(is_free || self.can_afford(start, !is_known)) {
            return 0;
        }
        if !is_known {
            self.add_site(depth);
        }
        let id = self.finish(log.tracer);
        let end = log.now();
        if !is_free {
            self.spent += end.saturating_sub(start).min(LARGEST_CHARGE_NS) as i64;
        }
        log.record_overhead(start, end);
        id
    }

    /// The function of the runtime from which the stack that was last asked for came.
    #[inline]
    pub fn runtime_function(&mut self, locations: &Locations) -> Option<&'static Function> {
        let site = self.current_site()?;
        *site.data.runtime.get_or_insert_with(|| locations.find(&site.frames.returns))
    }

    /// For a driver call inside a call of `function`, whose stack was the last to be asked for.
    /// It does its work once for each site.
    pub fn locate(&mut self, function: &'static Function, locations: &Locations) {
        if let Some(CachedStack { frames, data, .. }) = self.current_site()
            && data.runtime.is_none()
            && data.runtime.insert(locations.find(&frames.returns)).is_none()
        {
            locations.learn(function, &frames.returns, &Unwound::take(0).returns);
        }
    }

    #[inline]
    fn current_site(&mut self) -> Option<&mut CachedStack<CallSite>> {
        if self.is_lost { None } else { self.sites.last() }
    }

    #[inline]
    fn python_key(&self) -> Option<(usize, u64)> {
        Some((self.sites.last_index(), python::position(python::MOST_FRAMES)?))
    }

    /// The id of the stack that the last site makes with the thread's Python frames, if any.
    fn finish(&mut self, tracer: &Tracer) -> u32 {
        let key = self.python_key();
        if let Some(&id) = key.and_then(|key| self.with_python.get(&key)) {
            return id;
        }
        let id = self.sites.last().map_or(0, |site| tracer.stacks.intern(tracer, site));
        if self.with_python.len() >= TABLE_LIMIT {
            self.with_python.clear();
        }
        if let Some(key) = key {
            self.with_python.insert(key, id);
        }
        id
    }

    fn can_afford(&mut self, now: u64, is_new: bool) -> bool {
        let earned = now.saturating_sub(self.settled_at) / BUDGET_DIVISOR;
        (self.spent, self.settled_at) = ((self.spent - earned as i64).max(0), now);
        self.is_saving = self.spent > ALLOWANCE_NS - if self.is_saving { BURST_NS } else { 0 };
        !self.is_saving || is_new && self.spent < NEW_SITE_ALLOWANCE_NS
    }

    fn add_site(&mut self, depth: usize) {
        let (frames, mut hasher) = (Unwound::take(depth), FastHasher::default());
        frames.returns.hash(&mut hasher);
        if self.sites.is_full() {
            self.with_python = FastMap::default();
        }
        self.sites.add(depth, frames, CallSite { hash: hasher.finish(), ..CallSite::default() });
        self.is_lost = false;
    }
}

impl StackIds {
    fn intern(&self, tracer: &Tracer, site: &mut CachedStack<CallSite>) -> u32 {
        let (mut hasher, mut has_python) = (FastHasher::default(), false);
        site.data.hash.hash(&mut hasher);
        python::frames(python::MOST_FRAMES, &mut |frame| {
            (frame.file, frame.function, frame.line, frame.instruction).hash(&mut hasher);
            has_python = true;
        });
        let known = lock(&self.ids).get(&hasher.finish()).copied();
        let id = known.unwrap_or_else(|| self.define(tracer, site, hasher.finish()));
        site.data.plain = (!has_python).then_some(id);
        id
    }

    fn define(&self, tracer: &Tracer, site: &mut CachedStack<CallSite>, hash: u64) -> u32 {
        let (mut python, mut columns) = (Vec::new(), Vec::new());
        python::frames(python::MOST_FRAMES, &mut |frame| {
            let [file, function] = [frame.file, frame.function].map(|t| tracer.text(t.as_bytes()));
            python.extend([file, function, frame.line].map(u64::from));
            columns.extend(frame.columns().unwrap_or_default().map(u64::from));
        });
        if !std::mem::replace(&mut site.data.has_modules_defined, true) {
            self.define_modules(tracer, site);
        }
        let id = self.last_id.fetch_add(1, Relaxed).wrapping_add(1);
        let returns = site.frames.returns.clone();
        tracer.define(&format::Stack { id, returns, python, columns: Some(columns) });
        let mut ids = lock(&self.ids);
        if ids.len() >= TABLE_LIMIT {
            ids.clear();
        }
        ids.insert(hash, id);
        id
    }

    fn define_modules(&self, tracer: &Tracer, site: &CachedStack<CallSite>) {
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
