//! A key for the calling stack that is the same in every run, wherever libraries are loaded.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use crate::modules::{self, Module};
use crate::protocol::{Purpose, tag};
use crate::python;
use crate::run::TrialRun;
use crate::stack_cache::StackCache;
use crate::sys::{FastHasher, lock};
use crate::unwind::Unwound;

thread_local! {
    /// With their keys.
    static NATIVE_STACKS: RefCell<StackCache<u64>> = RefCell::default();
}
static DESCRIBED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

#[inline(never)]
pub fn key(run: &TrialRun) -> u64 {
    let marker = 0_u8;
    let depth = std::hint::black_box(&raw const marker) as usize;
    let (mut hasher, mut has_python) = (FastHasher::default(), false);
    python::frames(python::MOST_FRAMES, &mut |frame| {
        (frame.file, frame.line).hash(&mut hasher);
        has_python = true;
    });
    let native = || {
        NATIVE_STACKS.try_with(|stacks| {
            let mut stacks = stacks.borrow_mut();
            if !stacks.find(depth) {
                let (stack, mut hasher) = (Unwound::take(depth), DefaultHasher::new());
                each_frame(&stack, |module, address| {
                    (module.path(), address - module.bias).hash(&mut hasher)
                });
                stacks.add(depth, stack, hasher.finish());
            }
            stacks.last().map_or(0, |stack| stack.data)
        })
    };
    let key = if has_python { hasher.finish() } else { native().unwrap_or(0) };
    if run.plan.purpose == Purpose::Survey && lock(&DESCRIBED).insert(key) {
        describe(run, key, &Unwound::take(depth));
    }
    key
}

/// Without the interposer's own, which differ with the plan.
fn each_frame(stack: &Unwound, mut visit: impl FnMut(&Module, u64)) {
    let own = key as *const () as u64;
    let modules = modules::holding(&stack.returns);
    for &address in &stack.returns {
        let module = modules.iter().find(|module| (module.start..module.end).contains(&address));
        if let Some(module) = module
            && !(module.start..module.end).contains(&own)
        {
            visit(module, address);
        }
    }
}

fn describe(run: &TrialRun, key: u64, stack: &Unwound) {
    python::frames(python::MOST_FRAMES, &mut |python::Frame { file, function, line, .. }| {
        run.log(tag::PYTHON, format_args!("{key}\t{line}\t{function}\t{file}"));
    });
    each_frame(stack, |module, address| {
        let Module { start, end, bias, .. } = module;
        let (path, size, time) = module.file();
        let id = String::from_iter(module.build_id.iter().map(|byte| format!("{byte:02x}")));
        let path = path.display();
        run.log(
            tag::NATIVE,
            format_args!("{key}\t{start}\t{end}\t{bias}\t{size}\t{time}\t{id}\t{address}\t{path}"),
        );
    });
}
