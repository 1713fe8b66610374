//! Numbers the interned tables by content instead of by first appearance.

use super::Builder;
use crate::trace::*;

/// The new id of each old one.
struct Renumbering<I>(Vec<I>);

impl<I: Id> Renumbering<I> {
    fn sort<T, K: Ord>(table: &mut IdVec<I, T>, key: impl Fn(&T) -> &K) -> Self {
        let mut rows: Vec<_> = std::mem::take(table).into_iter().enumerate().collect();
        rows.sort_by(|(_, a), (_, b)| key(a).cmp(key(b)));
        let mut new = Self(vec![I::new(0); rows.len()]);
        for (old, row) in rows {
            new.0[old] = table.push(row);
        }
        new
    }

    fn set(&self, id: &mut I) {
        *id = self.0[id.index()];
    }

    fn set_some(&self, id: &mut Option<I>) {
        id.iter_mut().for_each(|id| self.set(id));
    }
}

impl Builder {
    /// Ids that were handed out before become invalid.
    pub fn renumber(&mut self) {
        let trace = &mut self.trace;
        let texts = Renumbering::sort(&mut trace.texts, |text| text);
        let apis = Renumbering::sort(&mut trace.apis, |api| &api.name);
        let processes = Renumbering::sort(&mut trace.processes, |process| &process.pid);
        let devices = Renumbering::sort(&mut trace.devices, |device| &device.number);

        trace.threads.iter_mut().for_each(|thread| processes.set(&mut thread.process));
        let threads = Renumbering::sort(&mut trace.threads, |thread| thread);
        trace.events.iter_mut().for_each(|event| processes.set(&mut event.process));
        let events = Renumbering::sort(&mut trace.events, |event| event);
        for context in trace.contexts.iter_mut() {
            processes.set(&mut context.process);
            devices.set(&mut context.device);
        }
        let contexts = Renumbering::sort(&mut trace.contexts, |context| context);
        trace.streams.iter_mut().for_each(|stream| contexts.set(&mut stream.context));
        let streams = Renumbering::sort(&mut trace.streams, |stream| stream);

        for work in trace.works.iter_mut() {
            if let Work::Kernel(kernel) = work {
                texts.set(&mut kernel.name);
            }
        }
        let works = Renumbering::sort(&mut trace.works, |work| work);
        for arguments in trace.arguments.iter_mut() {
            contexts.set_some(&mut arguments.context);
            contexts.set_some(&mut arguments.to_context);
            contexts.set_some(&mut arguments.from_context);
            texts.set_some(&mut arguments.kernel);
        }
        let arguments = Renumbering::sort(&mut trace.arguments, |arguments| arguments);
        for frame in trace.stacks.iter_mut().flat_map(|stack| &mut stack.frames) {
            for text in [&mut frame.function, &mut frame.file, &mut frame.module] {
                texts.set_some(text);
            }
        }
        let stacks = Renumbering::sort(&mut trace.stacks, |stack| stack);

        for op in trace.ops.iter_mut().chain(&mut self.untimed_ops) {
            streams.set(&mut op.stream);
            works.set(&mut op.work);
        }
        self.graph_ids.iter_mut().for_each(|id| streams.set(&mut id.stream));
        for call in trace.calls.iter_mut() {
            threads.set(&mut call.thread);
            apis.set(&mut call.api);
            streams.set_some(&mut call.stream);
            events.set_some(&mut call.event);
            arguments.set_some(&mut call.arguments);
            stacks.set_some(&mut call.stack);
        }
        for range in trace.ranges.iter_mut() {
            threads.set(&mut range.thread);
            texts.set(&mut range.name);
        }
        trace.memberships.iter_mut().for_each(|row| processes.set(&mut row.process));
        trace.memberships.sort_by_key(|row| row.process);
        for exchange in &mut trace.exchanges {
            threads.set(&mut exchange.thread);
            stacks.set_some(&mut exchange.stack);
        }
        for sample in trace.samples.iter_mut() {
            threads.set(&mut sample.thread);
            stacks.set_some(&mut sample.stack);
            stacks.set_some(&mut sample.holder);
        }
        for sample in trace.worker_samples.iter_mut() {
            processes.set(&mut sample.parent);
            stacks.set(&mut sample.stack);
        }
        trace.worker_samples.sort_unstable();
        self.overheads.iter_mut().for_each(|(overhead, _)| threads.set_some(&mut overhead.thread));
        for detail in &mut self.details {
            contexts.set(&mut detail.context);
            streams.set_some(&mut detail.stream);
            events.set_some(&mut detail.event);
        }
        self.details.sort_unstable_by_key(|detail| {
            (detail.context, detail.correlation, detail.interval, detail.stream, detail.event)
        });

        // Finishing interns nothing but these; the other maps only take memory now.
        self.apis = trace.apis.entries().map(|(id, api)| (api.name.clone(), id)).collect();
        self.threads = trace.threads.entries().map(|(id, t)| ((t.process, t.tid), id)).collect();
        self.arguments = trace.arguments.entries().map(|(id, &row)| (row, id)).collect();
        (self.texts, self.works, self.stacks, self.events) = Default::default();
    }
}
