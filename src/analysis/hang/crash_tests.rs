//! Made-up crashes. Recorded ones are in tests/cli/hangs.rs.

use super::crash::crash;
use crate::trace::sketch::Sketch;
use crate::trace::{Arguments, MILLISECOND as MS, Ns, Recording, Trace};

struct Run(Sketch, Ns);

impl Run {
    fn call(&mut self, name: &str, stream: u32, line: u32, arguments: Arguments) {
        self.1 += MS;
        let stack = self.0.stack(&[&format!("main|a.cu|{line}")]);
        let arguments = self.0.builder.arguments(arguments);
        let call = self.0.call_on(name, self.1..self.1 + 9, Some(stream), None);
        (call.stack, call.arguments) = (Some(stack), Some(arguments));
    }

    fn launch(&mut self, name: &str, stream: u32, line: u32) {
        let kernel = Some(self.0.builder.text(name));
        self.call("cuLaunchKernel", stream, line, Arguments { kernel, ..Arguments::default() });
    }

    fn end(self, exit: u8, assertion: Option<&str>) -> Trace {
        let (exit_status, assertion) = (Some(exit), assertion.map(String::from));
        let recording = Some(Recording { exit_status, assertion, ..Recording::default() });
        Trace { recording, ..self.0.finish() }
    }
}

fn failing(status: i32) -> Arguments {
    Arguments { status: Some(status), bytes: Some(500), ..Arguments::default() }
}

#[test]
fn suspects_are_narrowed_by_waits_records_and_the_message() {
    let lines = |status, message| {
        let mut run = Run(Sketch::new(), 0);
        run.launch("awaited", 13, 1);
        run.launch("elsewhere", 14, 2);
        run.call("cudaStreamSynchronize", 13, 3, Arguments::default());
        run.launch("overtaken", 13, 4);
        run.0.copy(
            (crate::trace::Memory::Device, crate::trace::Memory::Device),
            4,
            13,
            run.1 + 20..run.1 + 30,
            run.1 + 40..run.1 + 50,
        );
        run.launch("void scale<float>(float*)", 13, 5);
        run.launch("gather", 13, 6);
        run.call("cudaStreamSynchronize", 13, 7, failing(status));
        let suspects = crash(&run.end(0, message)).unwrap().suspects;
        Vec::from_iter(suspects.iter().map(|it| it.site.unwrap().line.unwrap()))
    };
    assert_eq!(lines(700, None), [2, 5, 6]);
    assert_eq!(lines(710, None), [6, 2, 5]);
    assert_eq!(lines(710, Some("a.cu:9: void scale(T *): block: [0,0,0]")), [5]);
    assert_eq!(lines(710, Some("a.cu:9: int helper(): block: [0,0,0]")), [6, 2, 5]);
}

#[test]
fn running_out_of_memory_shows_who_holds_it_and_whether_that_grew() {
    let run = |leaks: bool, goes_on: bool, exit| {
        let mut run = Run(Sketch::new(), 0);
        let block =
            |at, bytes| Arguments { address: Some(at), bytes: Some(bytes), ..Arguments::default() };
        run.call("cudaMalloc", 13, 1, block(1, 1000));
        for step in 0..20 {
            run.call("cudaMalloc", 13, 2, block(2 + step, 100));
            for name in ["first", "second"] {
                run.1 += MS;
                run.0.kernel(name, 13, run.1..run.1 + 9, run.1 + 20..run.1 + MS / 2);
            }
            run.call("cudaStreamSynchronize", 13, 3, Arguments::default());
            if !leaks {
                run.call("cudaFree", 13, 4, block(2 + step, 0));
            }
        }
        run.call("cudaMalloc", 13, 2, failing(2));
        if goes_on {
            run.launch("smaller", 13, 5);
        }
        crash(&run.end(exit, None)).map(|crash| crash.memory.unwrap())
    };
    let leak = run(true, false, 1).unwrap();
    let holders =
        Vec::from_iter(leak.holders.iter().map(|it| (it.site.as_deref().unwrap(), it.bytes)));
    assert_eq!(holders, [("a.cu:2", 2000), ("a.cu:1", 1000)]);
    assert!(leak.asked == Some(500) && (90..=100).contains(&leak.growth.unwrap().1));
    assert_eq!(run(false, false, 1).unwrap().growth.unwrap().1, 0);
    assert!(run(true, true, 1).is_none() && run(true, false, 0).is_none());
}
