//! Programs on several GPUs, and one that only sounds like it.

use super::verdicts::{leading, verdict};
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{
    Direction, MICROSECOND as US, MILLISECOND as MS, Memory, Trace, Transfer, Work,
};

fn move_to_second_gpu(sketch: &mut Sketch) {
    let (process, device) = (sketch.builder.process(1), sketch.builder.device(1));
    sketch.context = sketch.builder.context(process, device, 2);
}

fn peer_copy(sketch: &mut Sketch, stream: u32, call: i64, start: i64) {
    let (direction, from, to) = (Direction::Peer, Memory::Device, Memory::Device);
    let copy = Transfer { direction, bytes: Some(2 << 20), from, to, is_migration: false };
    sketch.call("cudaMemcpyAsync", call..call + 4 * US);
    sketch.op(stream, Work::Copy(copy), start..start + 100 * US);
}

#[derive(Clone, Copy, PartialEq)]
enum CopiedBy {
    Sender,
    Receiver,
    Nobody,
}

/// The second GPU's kernel waits for an event behind the first one's.
fn two_stages(copied_by: CopiedBy) -> Trace {
    let mut sketch = Sketch::new();
    sketch.kernel("first", 13, 0..5 * US, 8 * US..5 * MS);
    if copied_by == CopiedBy::Sender {
        peer_copy(&mut sketch, 13, 6 * US, 5 * MS + 2 * US);
    }
    sketch.call_on("cudaEventRecord", 11 * US..13 * US, Some(13), Some(1));
    move_to_second_gpu(&mut sketch);
    sketch.call_on("cudaStreamWaitEvent", 14 * US..16 * US, Some(23), Some(1));
    if copied_by == CopiedBy::Receiver {
        peer_copy(&mut sketch, 23, 17 * US, 5 * MS + 2 * US);
    }
    let start = 5 * MS + if copied_by == CopiedBy::Nobody { 3 * US } else { 104 * US };
    sketch.kernel("second", 23, 22 * US..27 * US, start..10 * MS);
    sketch.finish()
}

#[test]
fn a_wait_for_or_by_a_copy_between_gpus_is_not_offered_for_removal() {
    assert_eq!(leading(&two_stages(CopiedBy::Nobody)), [Cause::EventWait]);
    for trace in [CopiedBy::Sender, CopiedBy::Receiver].map(two_stages) {
        assert_eq!(leading(&trace), []);
        assert!(verdict(&trace).starts_with("The 2 GPUs take turns"), "{}", verdict(&trace));
    }
}

#[test]
fn gpus_that_work_side_by_side_take_no_turns() {
    let mut sketch = Sketch::new();
    sketch.kernel("k", 13, 0..5 * US, 8 * US..5 * MS);
    move_to_second_gpu(&mut sketch);
    sketch.kernel("k", 23, 6 * US..11 * US, 14 * US..5 * MS);
    assert!(verdict(&sketch.finish()).starts_with("Nothing worth fixing"));
}

#[test]
fn a_program_that_mostly_copies_between_gpus_is_told_so() {
    let mut sketch = Sketch::new();
    (0..10).for_each(|turn| peer_copy(&mut sketch, 13, turn * 5 * US, 8 * US + turn * 102 * US));
    let verdict = verdict(&sketch.finish());
    assert!(verdict.starts_with("The link between the GPUs bounds this"), "{verdict}");
}
