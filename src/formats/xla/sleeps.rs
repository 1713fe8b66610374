//! XLA's threads wait for the GPU by sleeping until a callback comes, which is no CUDA call.
//! Without samples of that, each such wait would be taken for work on the host.

use crate::trace::*;

/// The ranges in which JAX only waits for a result, with their files. The first is there even
/// without Python's calls, which read `$api.py:2479 block_until_ready`.
const WAITS: [(&str, &str); 3] = [
    ("array.py", "np.asarray(jax.Array)"),
    ("array_methods.py", "_item"),
    ("api.py", "block_until_ready"),
];

pub fn add_if_wait(builder: &mut Builder, name: &str, thread: ThreadId, time: Interval) {
    let call =
        name.strip_prefix('$').and_then(|call| call.split_once(':').zip(call.rsplit_once(' ')));
    let (file, function) = call.map_or(("array.py", name), |((file, _), (_, name))| (file, name));
    if WAITS.contains(&(file, function)) {
        let (file, function) = (builder.text(&format!("jax/_src/{file}")), builder.text(function));
        let frame = Frame {
            function: Some(function),
            file: Some(file),
            is_python: true,
            ..Frame::default()
        };
        let stack = Some(builder.stack(Stack { frames: vec![frame] }));
        add(builder, thread, time, stack);
    }
}

/// The threads of a pool mark each task with a range, and sleep between them.
pub fn add_pools(builder: &mut Builder) {
    let trace = &builder.trace;
    let is_pooled = |thread: ThreadId| {
        // XLA's own are `NAME/ID`. So are those that only CUPTI saw, of which nothing is known.
        let name = trace.threads[thread].name.as_deref().unwrap_or_default();
        name.contains('/') && !name.starts_with("python") && !name.starts_with("Host Threads/")
    };
    let ranges =
        trace.ranges.iter().map(|range| (range.thread, Interval::new(range.start, range.end)));
    let calls = trace.calls.iter().map(|call| (call.thread, call.interval()));
    let mut tasks = Vec::from_iter(ranges.chain(calls).filter(|&(thread, _)| is_pooled(thread)));
    tasks.sort_unstable();
    for tasks in tasks.chunk_by(|a, b| a.0 == b.0) {
        let mut idle_from = tasks[0].1.end;
        for &(thread, task) in tasks {
            add(builder, thread, Interval::new(idle_from, task.start), None);
            idle_from = idle_from.max(task.end);
        }
    }
}

fn add(builder: &mut Builder, thread: ThreadId, time: Interval, stack: Option<StackId>) {
    let (Interval { start, end }, state) = (time, ThreadState::Waiting);
    builder.sample(Sample { start, end, thread, state, stack, holder: None });
}
